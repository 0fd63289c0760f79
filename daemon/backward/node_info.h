/* What users add to a node: an id, metadata and hooks. A node gets these when someone first
 * looks at it, so recording pays nothing for them. Loop thread only. */
#pragma once

#include <uthash.h>

#include "daemon/backward/engine.h"
#include "daemon/store/cell.h"

typedef struct td_node_info {
    td_extension extension;
    td_engine *engine;
    td_node *node;
    char id[TD_ID_SIZE]; /* a node that other workers can name has its message id */
    uint64_t walk;       /* the last one that described it */
    td_value metadata;   /* a map */
    size_t weight;       /* of the metadata */
    struct td_hook *hooks;
    UT_hash_handle hh;
} td_node_info;

/* Makes them if there are none. They go with the node. */
td_node_info *td_node_info_of(td_engine *engine, td_node *node);

/* NULL if there are none. */
static inline td_node_info *td_node_info_peek(const td_node *node)
{
    return (td_node_info *)node->extension;
}

/* The node with that id in the context, or NULL. Borrowed. */
td_node *td_node_find(const td_engine *engine, const td_context *context, const char *id);

/* Sets the keys of `changes`, a list, and removes those whose value is none: all, or nothing. */
td_status td_node_info_annotate(td_node_info *info, const td_value *changes, td_error *err);

/* About the memory that a value takes, without the elements of its tensors. */
size_t td_value_footprint(const td_value *value);

/* Whether the worker has room for so many more bytes of metadata or hooks. */
td_status td_node_info_reserve(const td_engine *engine, size_t weight, td_error *err);
