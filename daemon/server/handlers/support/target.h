/* Finds what a request about the graph names: a node by its id, or a tensor by its reference. */
#pragma once

#include "daemon/server/worker.h"
#include "daemon/store/cell.h"

/* Its owner embeds it, zeroed. */
typedef struct td_target {
    const Td__Handle *handle;
    td_node *node; /* if the handle is a node's id */
    td_cell *cell; /* otherwise */
} td_target;

/* It is found by the request's next continuation. The handle is the request's, or NULL. */
td_status td_target_find(td_target *target, td_request *request, const Td__Handle *handle,
                         td_error *err);

/* The node itself, or where the tensor's gradient goes in the request's context. Borrowed. */
td_status td_target_edge(const td_target *target, td_request *request, td_edge *edge,
                         td_error *err);

void td_target_clear(td_target *target);
