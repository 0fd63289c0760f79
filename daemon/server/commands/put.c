/* Put: keeps the tensor that came with the request. */
#include "daemon/ops/basic.h"
#include "daemon/server/commands.h"
#include "daemon/server/handling/evaluate.h"
#include "daemon/server/handling/keep.h"

enum {
    SMALL_CONVERSION = 1 << 14 /* elements */
};

typedef struct put_command {
    td_request request;
    td_dtype dtype;
    td_tensor *converted;
} put_command;

static td_status convert(void *self, td_error *err)
{
    put_command *c = self;
    td_tensor *tensor = c->request.letter->tensors[0];
    return td_basic_convert(c->request.worker->runtime, tensor, c->dtype, tensor->device,
                            &c->converted, err);
}

static td_status keep(void *self, td_error *err)
{
    put_command *c = self;
    return td_keep_tensor(&c->request, c->request.letter->envelope->put->keep, c->converted, err);
}

static td_status run(void *self, td_error *err)
{
    put_command *c = self;
    const td_letter *letter = c->request.letter;
    TD_TRY(td_keep_check(letter->envelope->put->keep, err));
    TD_TRY(td_dtype_from_wire(letter->envelope->put->dtype, &c->dtype, err));
    if (letter->count != 1)
        return td_fail(err, TD_INVALID, "the request has %zu tensors, not 1", letter->count);
    const td_tensor *tensor = letter->tensors[0];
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
    td_keep_ended(request, request->letter->envelope->put->keep, failure);
}

static void clear(void *self)
{
    td_tensor_unref(((put_command *)self)->converted);
}

const td_command td_command_put = {
    .name = "put",
    .role = TD_ROLE_CLIENT,
    .context = TD_MAY_HAVE_CONTEXT,
    .size = sizeof(put_command),
    .run = run,
    .ended = end,
    .clear = clear,
};
