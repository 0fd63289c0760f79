/* What `--profile FILE` and `tensorctl profile` share. */
#pragma once

#include "client/cli/command_line.h"
#include "client/lib/profile.h"

/* Starts zeroed. */
typedef struct td_profiling {
    tensord_profile *profile;
    td_output *file; /* NULL for none */
    char *path;
} td_profiling;

/* `client` and `path` may be NULL. The line gives the settings. */
td_status td_profiling_start(td_profiling *profiling, tensord_client *client,
                             const td_command_line *line, const char *path, td_error *err);

/* Stops it, writes the file, and says on standard error if events were dropped. */
td_status td_profiling_finish(td_profiling *profiling, td_error *err);

void td_profiling_clear(td_profiling *profiling);
