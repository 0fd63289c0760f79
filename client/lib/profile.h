/* Profiles: starting, stopping and saving them. The loop lock guards all of it. */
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

/* For `tensorctl profile`, which may have no cluster: then `client` is NULL. */
tensord_profile *td_profile_new(tensord_client *client, uint64_t flags);

/* tensord_profile_save() in two halves, so that a bad path can be refused before any work. */
td_status td_profile_open_file(const char *path, td_output **output, td_error *err);
td_status td_profile_write(tensord_profile *profile, td_output *output, const char *path,
                           td_error *err);
