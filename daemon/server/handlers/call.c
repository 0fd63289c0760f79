/* Call: runs an op, and returns its results. */
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/evaluate.h"

typedef struct call_request {
    td_request request;
    td_evaluation evaluation;
} call_request;

static td_status reply(void *self, td_error *err)
{
    call_request *c = self;
    return td_request_reply_values(&c->request, c->evaluation.results, err);
}

static void acknowledge(td_gather *gather)
{
    td_request_acknowledge(gather->request);
}

static td_status run(void *self, td_error *err)
{
    call_request *c = self;
    td_request *request = &c->request;
    const Td__Call *call = request->message->envelope->call;
    /* Nobody could follow an op's edges, but a function may run its own backward pass. */
    if (!td_request_wants_edges(request) && td_call_is_of_op(td_worker_of(request), call))
        request->no_grad = true;
    if (call->acknowledge)
        c->evaluation.gather.pinned = acknowledge;
    return td_evaluation_begin(&c->evaluation, request, call, "", reply, err);
}

static void clear(void *self)
{
    td_evaluation_clear(&((call_request *)self)->evaluation);
}

const td_handler td_handler_call = {
    .name = "call",
    .role = TD_ROLE_CLIENT,
    .context = TD_MAY_HAVE_CONTEXT,
    .size = sizeof(call_request),
    .run = run,
    .clear = clear,
};
