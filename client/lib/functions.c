/* The requests that define and remove functions, and a place for what functions print. */
#include <stdio.h>

#include "client/lib/request.h"

void tensord_print_to_stderr(void *user, const char *text, size_t size)
{
    fwrite(text, 1, size, stderr);
}

tensord_future *tensord_define_async(tensord_client *client, const char *worker, const char *name,
                                     const char *source, const tensord_options *options)
{
    tensord_future *request = td_request_new(client, "define", options);
    td_request_to(request, worker);
    Td__Define *define = TD_REQUEST_BODY(request, DEFINE, define, define);
    define->name = td_request_text(request, name);
    define->source = td_request_source(request, source);
    return td_request_submit(request, &td_reply_done);
}

tensord_future *tensord_undefine_async(tensord_client *client, const char *worker, const char *name,
                                       const tensord_options *options)
{
    tensord_future *request = td_request_new(client, "undefine", options);
    td_request_to(request, worker);
    TD_REQUEST_BODY(request, UNDEFINE, undefine, undefine)->name = td_request_text(request, name);
    return td_request_submit(request, &td_reply_done);
}
