/* Gradient: returns what the context has summed for a leaf, or retained for a result. */
#include "daemon/store/gradient.h"
#include "daemon/backward/hook.h"
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/cells_request.h"
#include "daemon/store/context.h"

static td_status reply(void *self, td_error *err)
{
    td_cells_request *c = self;
    const char *worker = c->request.store->name, *key = c->handles[0]->key;
    const td_cell *cell = c->cells[0];
    const td_gradient *gradient = td_gradient_find(c->request.context, cell);
    bool is_result = td_cell_tensor(cell) && cell->recorded_in == c->request.context;
    const td_hook *retaining =
        is_result ? td_hook_retaining(td_bundle_edge(&cell->content, &cell->content.value)) : NULL;
    td_tensor *sum = gradient ? gradient->sum : retaining ? retaining->retained : NULL;
    if (sum)
        return td_request_reply_value(&c->request,
                                      (td_value){.kind = TD_VALUE_TENSOR, .tensor = sum}, err);
    if (cell->leaf || retaining)
        return td_fail(err, TD_NOT_FOUND,
                       "%s:%s has no gradient: no backward pass of this context has reached it",
                       worker, key);
    return td_fail(err, TD_INVALID, "%s:%s %s", worker, key,
                   is_result ? "is a result, not a leaf: use retain-grad before the pass"
                             : "does not require grad");
}

static td_status run(void *self, td_error *err)
{
    td_cells_request *c = self;
    return td_cells_request_find(c, &c->request.message->envelope->gradient, 1, TD_UNTIL_READY,
                                 reply, err);
}

const td_handler td_handler_gradient = {
    .name = "grad",
    .role = TD_ROLE_CLIENT,
    .context = TD_NEEDS_CONTEXT,
    .size = sizeof(td_cells_request),
    .run = run,
    .clear = td_cells_request_clear,
};
