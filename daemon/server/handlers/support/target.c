#include "daemon/server/handlers/support/target.h"

#include "daemon/backward/node_info.h"
#include "daemon/store/context.h"
#include "daemon/store/gradient.h"
#include "daemon/store/lookup.h"
#include "daemon/store/refs.h"

td_status td_target_find(td_target *target, td_request *request, const Td__Handle *handle,
                         td_error *err)
{
    td_store *store = request->store;
    target->handle = handle;
    if (handle && td_is_this_worker(store, handle->worker) && td_key_is_id(handle->key)) {
        target->node =
            td_node_ref(td_node_find(td_worker_of(request)->engine, request->context, handle->key));
        if (target->node)
            return TD_OK;
        if (!handle->pending && !td_refs_find(store, handle->key))
            return td_fail(err, TD_NOT_FOUND, "%s:%.100s is no reference, and %s", store->name,
                           handle->key,
                           request->context ? "no node of this context"
                                            : "a node is found only in its context");
    }
    return td_lookup(store, &request->task, handle, TD_UNTIL_READY, &target->cell, err);
}

td_status td_target_edge(const td_target *target, td_request *request, td_edge *edge, td_error *err)
{
    td_cell *cell = target->cell;
    const char *worker = request->store->name, *key = target->handle->key;
    if (target->node) {
        *edge = (td_edge){target->node};
        return TD_OK;
    }
    if (!td_cell_tensor(cell))
        return td_fail(err, TD_INVALID, "%s:%s is not a tensor", worker, key);
    if (!request->context)
        return td_fail(err, TD_INVALID, "%s:%s has a node only in an autograd context", worker,
                       key);
    if (cell->leaf)
        return td_gradient_edge(request->context, cell, edge, err);
    if (cell->recorded_in != request->context)
        return td_fail(err, TD_INVALID,
                       "%s:%s does not require grad: it was not computed in this context from a "
                       "tensor that does",
                       worker, key);
    *edge = td_bundle_edge(&cell->content, &cell->content.value);
    return TD_OK;
}

void td_target_clear(td_target *target)
{
    td_node_unref(target->node);
    td_cell_unref(target->cell);
}
