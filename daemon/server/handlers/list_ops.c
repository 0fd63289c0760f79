/* ListOps: the ops and functions that the worker can run. */
#include "common/suggest.h"
#include "daemon/ops/call.h"
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/evaluate.h"

static Td__OpInfo *describe_op(td_message *reply, const td_op_summary *op)
{
    Td__OpInfo *info = TD_MESSAGE_PART(reply, Td__OpInfo, td__op_info);
    info->name = td_message_text(reply, op->name);
    info->group = td_message_text(reply, op->group);
    info->signatures = td_message_text(reply, op->signatures);
    info->summary = td_message_text(reply, op->summary);
    info->devices = td_message_text(reply, op->devices);
    info->differentiable = op->differentiable;
    return info;
}

static Td__OpInfo *describe_function(td_message *reply, const td_function *function)
{
    td_op_summary summary = {
        .name = function->name,
        .group = "Functions",
        .signatures = function->signature ? function->signature : "(...)",
        .summary = function->summary ? function->summary : "",
        .devices = "",
    };
    Td__OpInfo *info = describe_op(reply, &summary);
    info->language = td_message_text(reply, function->kind->language);
    return info;
}

/* The ops, and then the functions. A name gives the one that a call would run. */
static td_status list_ops(void *self, td_error *err)
{
    td_request *request = self;
    td_runtime *runtime = request->store->runtime;
    const td_functions *functions = &td_worker_of(request)->functions;
    const char *asked = request->message->envelope->list_ops->name, *name = td_builtin_name(asked);
    if (*name)
        TD_TRY(td_name_check(name, err));
    const td_function *function = td_functions_find(functions, asked);
    td_op_summary op;
    size_t count = 0;
    while (td_op_describe(runtime, count, &op))
        count++;

    Td__OpList *list = td_request_reply(request, TD__ENVELOPE__BODY_OP_LIST);
    list->ops = td_message_pointers(request->reply, count + HASH_COUNT(functions->table));
    if (function) {
        list->ops[list->n_ops++] = describe_function(request->reply, function);
        return TD_OK;
    }
    td_suggestion suggestion = {.typed = name};
    for (size_t i = 0; td_op_describe(runtime, i, &op); i++) {
        if (!*name || strcmp(name, op.name) == 0)
            list->ops[list->n_ops++] = describe_op(request->reply, &op);
        else
            td_suggestion_offer(&suggestion, op.name);
    }
    for (function = functions->table; function; function = function->hh.next) {
        if (*name)
            td_suggestion_offer(&suggestion, function->name);
        else
            list->ops[list->n_ops++] = describe_function(request->reply, function);
    }
    if (list->n_ops == 0)
        return td_fail(err, TD_NOT_FOUND, "unknown op '%s'%s", name,
                       td_suggestion_hint(&suggestion));
    return TD_OK;
}

const td_handler td_handler_list_ops = {
    .name = "ops",
    .role = TD_ROLE_VIEWER,
    .always_served = true,
    .run = list_ops,
};
