/* The requests for nodes and hooks. */
#include "client/lib/request.h"

static tensord_future *request_about(tensord_client *client, const char *label, tensord_ref *target,
                                     bool needs_context, const tensord_options *options)
{
    tensord_future *request = td_request_new(client, label, options);
    td_request_to_owner(request, target);
    td_request_in_context(request, needs_context);
    return request;
}

tensord_future *tensord_describe_nodes_async(tensord_client *client, tensord_ref *const *nodes,
                                             size_t count, uint32_t limit, uint64_t walk,
                                             const tensord_options *options)
{
    tensord_future *request =
        request_about(client, "graph", nodes && count ? nodes[0] : NULL, true, options);
    Td__DescribeNodes *body =
        TD_REQUEST_BODY(request, DESCRIBE_NODES, describe_nodes, describe_nodes);
    body->nodes = td_request_handles(request, nodes, count);
    body->n_nodes = count;
    body->limit = limit;
    body->walk = walk;
    return td_request_submit(request, &td_reply_values);
}

tensord_future *tensord_set_node_async(tensord_client *client, tensord_ref *node,
                                       const int64_t *sequence_nr, const tensord_args *metadata,
                                       const tensord_options *options)
{
    tensord_future *request = request_about(client, "node set", node, true, options);
    Td__SetNode *body = TD_REQUEST_BODY(request, SET_NODE, set_node, set_node);
    body->node = td_request_handle(request, node);
    if (sequence_nr) {
        body->order_case = TD__SET_NODE__ORDER_SEQUENCE_NR;
        body->sequence_nr = *sequence_nr;
    }
    body->metadata = td_request_values(request, metadata, &body->n_metadata);
    return td_request_submit(request, &td_reply_done);
}

tensord_future *tensord_prioritize_async(tensord_client *client, tensord_ref *node,
                                         const tensord_options *options)
{
    tensord_future *request = request_about(client, "prioritize", node, true, options);
    request->envelope.body_case = TD__ENVELOPE__BODY_PRIORITIZE;
    request->envelope.prioritize = td_request_handle(request, node);
    return td_request_submit(request, &td_reply_values);
}

tensord_future *tensord_retain_grad_async(tensord_client *client, tensord_ref *ref,
                                          const tensord_options *options)
{
    tensord_future *request = request_about(client, "retain-grad", ref, true, options);
    Td__AddHook *body = TD_REQUEST_BODY(request, ADD_HOOK, add_hook, add_hook);
    body->target = td_request_handle(request, ref);
    body->kind = TD__ADD_HOOK__KIND__RETAIN_GRAD;
    return td_request_submit(request, &td_reply_done);
}

tensord_future *tensord_hook_add_async(tensord_client *client, tensord_ref *target,
                                       tensord_hook_kind kind, const char *function,
                                       const char *source, const tensord_args *args,
                                       const tensord_options *options)
{
    tensord_future *request = request_about(client, "hook add", target, false, options);
    if (kind != TENSORD_HOOK_TENSOR && kind != TENSORD_HOOK_PRE && kind != TENSORD_HOOK_POST)
        td_request_fail(request, TD_INVALID, "%d is not a kind of hook", (int)kind);
    Td__AddHook *body = TD_REQUEST_BODY(request, ADD_HOOK, add_hook, add_hook);
    body->target = td_request_handle(request, target);
    body->kind = (Td__AddHook__Kind)kind;
    body->function = td_request_text(request, source && !function ? "script" : function);
    /* On the wire, an empty source stands for none. */
    body->source = td_request_text(request, source && !*source ? "\n" : source);
    body->arguments = td_request_values(request, args, &body->n_arguments);
    return td_request_submit(request, &td_reply_values);
}

tensord_future *tensord_hook_remove_async(tensord_client *client, const char *hook,
                                          const tensord_options *options)
{
    tensord_future *request = td_request_new(client, "hook remove", options);
    char worker[TD_WORKER_SIZE];
    const char *id = NULL;
    td_error err;
    if (hook && td_reference_split(hook, worker, &id, &err) == TD_OK && td_key_is_id(id))
        td_request_to(request, worker);
    else
        td_request_fail(request, TD_INVALID, "'%.100s' is not a hook's id", hook ? hook : "");
    Td__RemoveHook *body = TD_REQUEST_BODY(request, REMOVE_HOOK, remove_hook, remove_hook);
    body->id = td_request_text(request, id);
    body->missing_ok = (request->options.flags & TENSORD_MISSING_OK) != 0;
    return td_request_submit(request, &td_reply_done);
}

tensord_future *tensord_list_hooks_async(tensord_client *client, const char *worker,
                                         tensord_ref *target, const char *after,
                                         const tensord_options *options)
{
    tensord_future *request = td_request_new(client, "hook ls", options);
    td_request_to(request, worker);
    Td__ListHooks *body = TD_REQUEST_BODY(request, LIST_HOOKS, list_hooks, list_hooks);
    if (target) {
        td_request_in_context(request, false);
        body->target = td_request_handle(request, target);
    }
    body->after = td_request_text(request, after);
    return td_request_submit(request, &td_reply_page);
}
