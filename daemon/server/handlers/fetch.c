/* Fetch: returns the values behind references. */
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/cells_request.h"
#include "daemon/store/gradient.h"

static td_status reply(void *self, td_error *err)
{
    td_cells_request *c = self;
    td_request *request = &c->request;
    td_context *context = td_request_wants_edges(request) ? td_request_recording(request) : NULL;
    TD_AUTO_BUNDLE td_bundle list = {.value = {.kind = TD_VALUE_LIST}};
    list.value.items = TD_NEW_ARRAY(td_value, c->count);
    list.value.count = c->count;
    for (size_t i = 0; i < c->count; i++) {
        TD_TRY(td_store_admit(request->store, TD_TO_READ, err));
        TD_TRY(td_cell_read(c->cells[i], context, &list, &list.value.items[i], err));
    }
    return td_request_reply_values(request, &list, err);
}

static td_status run(void *self, td_error *err)
{
    td_cells_request *c = self;
    const Td__Fetch *body = c->request.message->envelope->fetch;
    if (body->n_handles > TD_MAX_MESSAGE_TENSORS)
        return td_fail(err, TD_LIMIT, "%zu references are over the limit of %d for one request",
                       body->n_handles, TD_MAX_MESSAGE_TENSORS);
    TD_TRY(td_cells_request_find(c, body->handles, body->n_handles, TD_UNTIL_READY, reply, err));
    if (body->acknowledge)
        td_request_acknowledge(&c->request);
    return TD_OK;
}

const td_handler td_handler_fetch = {
    .name = "fetch",
    .role = TD_ROLE_CLIENT,
    .context = TD_MAY_HAVE_CONTEXT,
    .size = sizeof(td_cells_request),
    .run = run,
    .clear = td_cells_request_clear,
};
