/* OpenContext and close_context on a context's home; join_context, release_context and
 * check_context between the home and its members. */
#include "daemon/rpc/contexts.h"
#include "daemon/rpc/idle.h"
#include "daemon/server/handlers.h"

static const char *id_of(const td_request *request)
{
    return ((const Td__Context *)td_message_body(request->message))->id;
}

static td_status open_context(void *self, td_error *err)
{
    td_request *request = self;
    bool attached = request->message->envelope->open_context->attached;
    td_context *context = NULL;
    TD_TRY(td_context_open(request->rpc, attached ? request->caller->attachments : NULL, &context,
                           err));
    Td__Context *reply = td_request_reply(request, TD__ENVELOPE__BODY_CONTEXT);
    reply->id = td_message_text(request->reply, context->id);
    return TD_OK;
}

static td_status close_and_wait(td_request *request, td_context *context)
{
    request->context = td_context_ref(context);
    td_context_close(request->rpc, context, NULL);
    td_queue_wait(&context->freed, &request->task, "the context's work to end");
    return TD_OK;
}

static td_status close_context(void *self, td_error *err)
{
    td_request *request = self;
    td_context *context = NULL;
    TD_TRY(td_context_require_home(request->store, id_of(request), &context, err));
    return close_and_wait(request, context);
}

static td_status join_context(void *self, td_error *err)
{
    td_request *request = self;
    td_context *context = NULL;
    TD_TRY(td_context_require_home(request->store, id_of(request), &context, err));
    return td_context_admit(request->rpc, context, request->caller->identity.name, err);
}

static td_status release_context(void *self, td_error *err)
{
    td_request *request = self;
    td_context *context = td_context_find(request->store, id_of(request));
    return context ? close_and_wait(request, context) : TD_OK;
}

static td_status check_context(void *self, td_error *err)
{
    td_request *request = self;
    const td_context *context = td_context_find(request->store, id_of(request));
    if (!context || context->state == TD_CONTEXT_CLOSED)
        return td_fail(err, TD_NOT_FOUND, "the context is not open here");
    td_value idle = {.kind = TD_VALUE_INT, .integer = (int64_t)td_context_idle_time(context)};
    return td_request_reply_value(request, idle, err);
}

const td_handler td_handler_open_context = {
    .name = "context new",
    .role = TD_ROLE_CLIENT,
    .run = open_context,
};

const td_handler td_handler_close_context = {
    .name = "context close",
    .role = TD_ROLE_CLIENT,
    .always_served = true,
    .run = close_context,
};

const td_handler td_handler_join_context = {
    .name = "context",
    .role = TD_ROLE_WORKER,
    .always_served = true,
    .run = join_context,
};

const td_handler td_handler_release_context = {
    .name = "context close",
    .role = TD_ROLE_WORKER,
    .always_served = true,
    .run = release_context,
};

const td_handler td_handler_check_context = {
    .name = "context",
    .role = TD_ROLE_WORKER,
    .always_served = true,
    .run = check_context,
};
