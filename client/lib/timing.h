/* The profile events of the client's own requests. The loop lock guards all of it. */
#pragma once

#include "client/lib/client.h"
#include "common/profile/events.h"

/* A request's own event while it is in flight. */
typedef struct td_timing {
    Td__Profiling part;
    char profile[TD_ID_SIZE];
    int64_t start;
    int64_t download_start; /* or 0 */
} td_timing;

/* Call it before a request leaves, if the client has a profile or a spool. */
void td_timing_begin(tensord_future *request);
/* These are for a request that has a `timing`. */
void td_timing_take_events(td_exchange *exchange, const uint8_t *frames, size_t size);
void td_timing_end(tensord_future *request, bool answered);
