/* OpenContext and close_context on a context's home; join_context and release_context between the
 * home and its members. */
#include "daemon/dist/context.h"
#include "daemon/server/commands.h"

static const char *id_of(const td_request *request)
{
    return ((const Td__Context *)td_letter_body(request->letter))->id;
}

static td_status open_context(void *self, td_error *err)
{
    td_request *request = self;
    bool attached = request->letter->envelope->open_context->attached;
    td_context *context = NULL;
    TD_TRY(td_context_open(request->worker, attached ? request->caller->attachments : NULL,
                           &context, err));
    Td__Context *reply = td_request_reply(request, TD__ENVELOPE__BODY_CONTEXT);
    reply->id = td_letter_text(request->reply, context->id);
    return TD_OK;
}

static td_status close_and_wait(td_request *request, td_context *context)
{
    request->context = td_context_ref(context);
    td_context_close(context, NULL);
    td_queue_wait(&context->freed, &request->task, "the context's work to end");
    return TD_OK;
}

static td_status close_context(void *self, td_error *err)
{
    td_request *request = self;
    td_context *context = NULL;
    TD_TRY(td_context_require_home(request->worker, id_of(request), &context, err));
    return close_and_wait(request, context);
}

static td_status join_context(void *self, td_error *err)
{
    td_request *request = self;
    td_context *context = NULL;
    TD_TRY(td_context_require_home(request->worker, id_of(request), &context, err));
    return td_context_admit(context, request->caller->identity.name, err);
}

static td_status release_context(void *self, td_error *err)
{
    td_request *request = self;
    td_context *context = td_context_find(request->worker, id_of(request));
    return context ? close_and_wait(request, context) : TD_OK;
}

const td_command td_command_open_context = {
    .name = "context new",
    .role = TD_ROLE_CLIENT,
    .size = sizeof(td_request),
    .run = open_context,
};

const td_command td_command_close_context = {
    .name = "context close",
    .role = TD_ROLE_CLIENT,
    .always_served = true,
    .size = sizeof(td_request),
    .run = close_context,
};

const td_command td_command_join_context = {
    .name = "context",
    .role = TD_ROLE_WORKER,
    .always_served = true,
    .size = sizeof(td_request),
    .run = join_context,
};

const td_command td_command_release_context = {
    .name = "context close",
    .role = TD_ROLE_WORKER,
    .always_served = true,
    .size = sizeof(td_request),
    .run = release_context,
};
