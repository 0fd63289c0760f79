/* Profiles, and the events of the client's own requests. The baton guards all of it. */
#pragma once

#include "client/formats/output.h"
#include "client/lib/client.h"
#include "common/profile/trace.h"

enum {
    TD_MAX_PROFILE_BYTES = 64 << 20
};

struct tensord_profile {
    tensord_client *client;
    char id[TD_ID_SIZE];
    uint64_t flags;
    td_events events;
    bool *involved; /* for each worker: a request went there */
    bool stopping;
    td_trace *trace; /* once it has stopped */
};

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

/* For `tensorctl profile`, which may have no cluster: then `client` is NULL. */
tensord_profile *td_profile_new(tensord_client *client, uint64_t flags);

/* tensord_profile_save() in two halves, so that a bad path can be refused before any work. */
td_status td_profile_open_file(const char *path, td_output **output, td_error *err);
td_status td_profile_write(tensord_profile *profile, td_output *output, const char *path,
                           td_error *err);
