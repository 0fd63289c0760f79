/* The request that stops a worker. */
#include "client/lib/request.h"

tensord_future *tensord_stop_worker_async(tensord_client *client, const char *worker, bool now,
                                          const tensord_options *options)
{
    tensord_future *request = td_request_new(client, "stop", options);
    td_request_to(request, worker);
    TD_REQUEST_BODY(request, STOP, stop, stop)->now = now;
    return td_request_post(request, &td_reply_done);
}

tensord_status tensord_stop_worker(tensord_client *client, const char *worker, bool now,
                                   const tensord_options *options, tensord_error *error)
{
    return tensord_future_finish(tensord_stop_worker_async(client, worker, now, options), NULL,
                                 error);
}
