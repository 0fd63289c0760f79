#include "daemon/ops/registry.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

static td_op_entry entry_new(const td_op_table *table, size_t first)
{
    const td_op *op = &table->ops[first];
    td_op_entry entry = {op->name, table->group, op, .overload_count = 1};
    while (first + entry.overload_count < table->count &&
           strcmp(op[entry.overload_count].name, op->name) == 0)
        entry.overload_count++;
    entry.overloads = TD_NEW_ARRAY(td_schema, entry.overload_count);
    for (size_t i = 0; i < entry.overload_count; i++) {
        td_schema_parse(&op[i], &entry.overloads[i]);
        TD_AUTO_FREE char *earlier = entry.signatures;
        entry.signatures = td_format("%s%s%s%s", earlier ? earlier : "", earlier ? "\n" : "",
                                     op->name, op[i].schema);
    }
    return entry;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const td_op_entry *)a)->name, ((const td_op_entry *)b)->name);
}

/* The slot that has the name, or else the free one that would get it. Compositions look up each op
 * that they apply, so this is on the path of every call. */
static size_t slot_of(const td_registry *registry, const char *name)
{
    size_t slot = 0;
    for (const char *letter = name; *letter; letter++)
        slot = slot * 31 + (unsigned char)*letter;
    for (;; slot++) {
        size_t place = registry->slots[slot %= TD_REGISTRY_SLOTS];
        if (!place || strcmp(registry->entries[place - 1].name, name) == 0)
            return slot;
    }
}

td_registry *td_registry_new(size_t table_count, const td_op_table *const *tables)
{
    td_registry *registry = TD_NEW(td_registry);
    size_t rows = 0;
    for (size_t t = 0; t < table_count; t++)
        rows += tables[t]->count;
    registry->entries = TD_NEW_ARRAY(td_op_entry, rows);
    for (size_t t = 0; t < table_count; t++)
        for (size_t row = 0; row < tables[t]->count;) {
            registry->entries[registry->count] = entry_new(tables[t], row);
            row += registry->entries[registry->count++].overload_count;
        }
    qsort(registry->entries, registry->count, sizeof(td_op_entry), by_name);
    for (size_t i = 1; i < registry->count; i++)
        if (by_name(&registry->entries[i - 1], &registry->entries[i]) == 0) {
            fprintf(stderr, "two ops are named %s\n", registry->entries[i].name);
            abort();
        }
    assert(registry->count <= TD_REGISTRY_SLOTS / 2);
    for (size_t i = 0; i < registry->count; i++)
        registry->slots[slot_of(registry, registry->entries[i].name)] = (uint16_t)(i + 1);
    registry->listed = TD_NEW_ARRAY(const td_op_entry *, registry->count);
    for (size_t i = 0; i < registry->count; i++)
        if (td_entry_is_public(&registry->entries[i]))
            registry->listed[registry->listed_count++] = &registry->entries[i];
    return registry;
}

void td_registry_free(void *pointer)
{
    td_registry *registry = pointer;
    for (size_t i = 0; i < registry->count; i++) {
        td_op_entry *entry = &registry->entries[i];
        for (size_t j = 0; j < entry->overload_count; j++)
            td_schema_clear(&entry->overloads[j]);
        free(entry->overloads);
        free(entry->signatures);
    }
    free(registry->entries);
    free((void *)registry->listed);
    free(registry);
}

const td_op_entry *td_registry_find(const td_registry *registry, const char *name)
{
    size_t place = registry->slots[slot_of(registry, name)];
    return place ? &registry->entries[place - 1] : NULL;
}
