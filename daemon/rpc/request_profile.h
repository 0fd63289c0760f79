/* The profile of a request that is being served. Loop thread only. */
#pragma once

#include "daemon/rpc/request.h"

/* A request has just started: gives it its recording, and opens its handler's span. */
void td_request_profile(td_request *request);

/* It is about to be answered: sends what will not fit the answer, and sets `request->events`, which
 * stays valid until td_request_end_profile(). */
void td_request_pack_profile(td_request *request);
void td_request_end_profile(td_request *request);
