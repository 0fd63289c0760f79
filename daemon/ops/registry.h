/* Every op, by name, with its schemas parsed. A runtime has one registry, which never changes. */
#pragma once

#include "daemon/ops/schema.h"

typedef struct td_op_entry {
    const char *name;
    const char *group;
    const td_op *op; /* the first overload; the others follow it */
    td_schema *overloads;
    size_t overload_count;
    char *signatures; /* one a line */
} td_op_entry;

enum {
    TD_REGISTRY_SLOTS = 2048
};

struct td_registry {
    td_op_entry *entries;       /* in order of name */
    const td_op_entry **listed; /* the public ones */
    size_t count, listed_count;
    uint16_t slots[TD_REGISTRY_SLOTS]; /* a hash table of the entries' places, counted from 1 */
};

td_registry *td_registry_new(size_t table_count, const td_op_table *const *tables);
void td_registry_free(void *pointer);

/* That of all the tables in tables.def. */
const td_registry *td_registry_of(td_runtime *runtime);

/* NULL if there is none. It finds private ops too. */
const td_op_entry *td_registry_find(const td_registry *registry, const char *name);

static inline bool td_entry_is_public(const td_op_entry *entry)
{
    return entry && entry->op->summary;
}
