/* Put: keeps the tensor that came with the request. */
#include "daemon/ops/basic.h"
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/evaluate.h"
#include "daemon/server/handlers/support/keep.h"

enum {
    SMALL_CONVERSION = 1 << 14 /* elements */
};

typedef struct put_request {
    td_request request;
    td_dtype dtype;
    td_tensor *converted;
} put_request;

static td_status convert(void *self, td_error *err)
{
    put_request *c = self;
    td_tensor *tensor = c->request.message->tensors[0];
    return td_basic_convert(c->request.store->runtime, tensor, c->dtype, tensor->device,
                            &c->converted, err);
}

static td_status keep(void *self, td_error *err)
{
    put_request *c = self;
    return td_keep_tensor(&c->request, c->request.message->envelope->put->keep, c->converted, err);
}

static td_status run(void *self, td_error *err)
{
    put_request *c = self;
    const td_message *message = c->request.message;
    TD_TRY(td_keep_check(message->envelope->put->keep, err));
    TD_TRY(td_dtype_from_wire(message->envelope->put->dtype, &c->dtype, err));
    if (message->count != 1)
        return td_fail(err, TD_INVALID, "the request has %zu tensors, not 1", message->count);
    const td_tensor *tensor = message->tensors[0];
    if (!c->dtype)
        c->dtype = tensor->dtype;
    bool small =
        c->dtype == tensor->dtype || (td_on_host(tensor) && tensor->count <= SMALL_CONVERSION);
    TD_TRY(td_task_compute(&c->request.task, small, convert, c, err));
    return td_request_then(&c->request, keep);
}

static void end(void *self, td_error *failure)
{
    td_request *request = self;
    td_keep_ended(request, request->message->envelope->put->keep, failure);
}

static void clear(void *self)
{
    td_tensor_unref(((put_request *)self)->converted);
}

const td_handler td_handler_put = {
    .name = "put",
    .role = TD_ROLE_CLIENT,
    .context = TD_MAY_HAVE_CONTEXT,
    .size = sizeof(put_request),
    .run = run,
    .ended = end,
    .clear = clear,
};
