/* The request that stops a worker. */
#include "client/lib/request.h"

static tensord_future *stop(tensord_client *client, const char *worker, bool now, bool force,
                            const tensord_options *options)
{
    tensord_future *request = td_request_new(client, "stop", options);
    td_request_to(request, worker);
    Td__Stop *body = TD_REQUEST_BODY(request, STOP, stop, stop);
    body->now = now;
    body->force = force;
    return td_request_submit(request, &td_reply_done);
}

tensord_future *tensord_stop_worker_async(tensord_client *client, const char *worker, bool now,
                                          const tensord_options *options)
{
    return stop(client, worker, now, false, options);
}

tensord_future *tensord_force_stop_worker_async(tensord_client *client, const char *worker,
                                                bool now, const tensord_options *options)
{
    return stop(client, worker, now, true, options);
}
