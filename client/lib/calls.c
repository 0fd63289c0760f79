/* The requests that call functions, and that make, fetch and drop references. */
#include <string.h>

#include "client/lib/keep.h"

static void fill_call(tensord_future *request, Td__Call *call, const char *function,
                      const tensord_args *args)
{
    if (!function || !*function)
        td_request_fail(request, TD_INVALID, "no op or function was given");
    td_request_in_context(request, false);
    call->function = (char *)request->label;
    call->arguments = td_request_values(request, args, &call->n_arguments);
    call->dtype = td_request_dtype(request);
    call->device = td_request_text(request, request->options.device);
}

static const char *call_label(const char *function)
{
    return function && *function ? function : "call";
}

tensord_future *tensord_call_async(tensord_client *client, const char *worker, const char *function,
                                   const tensord_args *args, const tensord_options *options)
{
    tensord_future *request = td_request_new(client, call_label(function), options);
    td_request_to(request, worker);
    fill_call(request, TD_REQUEST_BODY(request, CALL, call, call), function, args);
    return td_request_submit(request, &td_reply_values);
}

tensord_future *tensord_run_async(tensord_client *client, const char *worker, const char *name,
                                  const char *source, const tensord_args *args,
                                  const tensord_options *options)
{
    tensord_future *request = td_request_new(client, name && *name ? name : "script", options);
    td_request_to(request, worker);
    Td__Call *call = TD_REQUEST_BODY(request, CALL, call, call);
    fill_call(request, call, request->label, args);
    call->source = td_request_source(request, source);
    return td_request_submit(request, &td_reply_values);
}

tensord_future *tensord_remote_async(tensord_client *client, const char *worker,
                                     const char *function, const tensord_args *args,
                                     const tensord_options *options, tensord_ref **refs,
                                     size_t count)
{
    tensord_future *request = td_request_new(client, call_label(function), options);
    Td__RemoteCall *remote = TD_REQUEST_BODY(request, REMOTE_CALL, remote_call, remote_call);
    td_request_to(request, worker);
    const char *from = request->options.from;
    if (from && request->peer && strcmp(from, worker) != 0) {
        remote->callee = (char *)request->peer->name;
        td_request_to(request, from);
    }
    remote->call = TD_REQUEST_MESSAGE(request, call);
    fill_call(request, remote->call, function, args);
    remote->keep = td_request_keep(request, refs, count);
    remote->results = (uint32_t)count;
    remote->async = (request->options.flags & TENSORD_DEFER_ERRORS) != 0;
    return td_request_submit(request, &td_reply_kept);
}

tensord_future *tensord_put_async(tensord_client *client, const char *worker,
                                  const tensord_input *tensor, const tensord_options *options,
                                  tensord_ref **ref)
{
    tensord_future *request = td_request_new(client, "put", options);
    td_request_to(request, worker);
    td_request_in_context(request, false);
    Td__Put *put = TD_REQUEST_BODY(request, PUT, put, put);
    put->dtype = td_request_dtype(request);
    put->keep = td_request_keep(request, ref, 1);
    td_request_tensor(request, tensor);
    if (request->envelope.n_tensors && request->options.device)
        request->envelope.tensors[0]->device = td_request_text(request, request->options.device);
    return td_request_submit(request, &td_reply_kept);
}

tensord_future *tensord_fork_async(tensord_client *client, tensord_ref *ref,
                                   const tensord_options *options, tensord_ref **fork)
{
    tensord_future *request = td_request_new(client, "fork", options);
    td_request_to_owner(request, ref);
    td_request_in_context(request, false);
    Td__Fork *body = TD_REQUEST_BODY(request, FORK, fork, fork);
    body->handle = td_request_handle(request, ref);
    body->keep = td_request_keep(request, fork, 1);
    return td_request_submit(request, &td_reply_kept);
}

/* Sends the request to the one worker that has all the references. */
static Td__Handle **handles_of_one_worker(tensord_future *request, tensord_ref *const *refs,
                                          size_t count)
{
    const tensord_ref *first = refs && count ? refs[0] : NULL;
    td_request_to_owner(request, first);
    for (size_t i = 1; first && i < count; i++) {
        if (refs[i] && strcmp(refs[i]->worker, first->worker) != 0) {
            td_request_fail(request, TD_INVALID, "%s and %s are on different workers", first->text,
                            refs[i]->text);
            break;
        }
    }
    return td_request_handles(request, refs, count);
}

tensord_future *tensord_fetch_async(tensord_client *client, tensord_ref *const *refs, size_t count,
                                    const tensord_options *options)
{
    tensord_future *request = td_request_new(client, "fetch", options);
    Td__Fetch *fetch = TD_REQUEST_BODY(request, FETCH, fetch, fetch);
    fetch->handles = handles_of_one_worker(request, refs, count);
    fetch->n_handles = count;
    return td_request_submit(request, &td_reply_values);
}

static td_status decode_dropped(tensord_future *future, const Td__Envelope *response, td_error *err)
{
    for (const td_use *use = future->uses; use; use = use->next_of_user)
        use->ref->owning = false;
    return TD_OK;
}

tensord_future *tensord_drop_async(tensord_client *client, tensord_ref *const *refs, size_t count,
                                   const tensord_options *options)
{
    static const td_reply reply = {TD__ENVELOPE__BODY_DONE, decode_dropped};
    tensord_future *request = td_request_new(client, "drop", options);
    Td__Drop *drop = TD_REQUEST_BODY(request, DROP, drop, drop);
    drop->handles = handles_of_one_worker(request, refs, count);
    drop->n_handles = count;
    drop->missing_ok = (request->options.flags & TENSORD_MISSING_OK) != 0;
    return td_request_submit(request, &reply);
}
