#include "client/cli/profiling.h"

#include <inttypes.h>

#include "client/cli/output.h"
#include "client/cli/session.h"
#include "common/memory.h"

td_status td_profiling_start(td_profiling *profiling, tensord_client *client,
                             const td_command_line *line, const char *path, td_error *err)
{
    uint64_t flags = (line->flags[TD_FLAG_PROFILE_SHAPES] ? TENSORD_PROFILE_SHAPES : 0) |
                     (line->flags[TD_FLAG_PROFILE_MEMORY] ? TENSORD_PROFILE_MEMORY : 0);
    profiling->path = td_strdup(path);
    if (path)
        TD_TRY(td_profile_open_file(path, &profiling->file, err));
    if (!client) {
        profiling->profile = td_profile_new(NULL, flags);
        return TD_OK;
    }
    tensord_error error;
    return td_error_import(tensord_profile_start(client, flags, &profiling->profile, &error),
                           &error, err);
}

td_status td_profiling_finish(td_profiling *profiling, td_error *err)
{
    tensord_profile_stop(profiling->profile);
    uint64_t dropped = profiling->profile->trace->dropped;
    if (dropped) {
        TD_AUTO_FREE char *warning = td_format(
            "the profile dropped %" PRIu64 " event%s: a buffer was full, or work was still running",
            dropped, dropped == 1 ? "" : "s");
        td_print_error(warning);
    }
    return profiling->file
               ? td_profile_write(profiling->profile, profiling->file, profiling->path, err)
               : TD_OK;
}

void td_profiling_clear(td_profiling *profiling)
{
    tensord_profile_free(profiling->profile);
    td_output_free(profiling->file);
    free(profiling->path);
    *profiling = (td_profiling){0};
}
