#include <string.h>

#include "client/cli/arguments.h"
#include "common/memory.h"

enum {
    /* So that a request with the longest names still fits an envelope. */
    MOST_AT_ONCE = 1024
};

static td_status drop_on(td_job *job, const char *worker, tensord_ref **group, td_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < job->ref_count; i++) {
        if (strcmp(tensord_ref_worker(job->refs[i]), worker) == 0)
            group[count++] = job->refs[i];
    }
    for (size_t done = 0; done < count; done += MOST_AT_ONCE) {
        tensord_future *future = tensord_drop_async(
            job->session->client, group + done, TD_MIN(count - done, MOST_AT_ONCE), &job->options);
        TD_TRY(td_session_finish(job->session, future, NULL, err));
    }
    return TD_OK;
}

static td_status run(td_job *job, td_error *err)
{
    tensord_client *client = job->session->client;
    TD_TRY(td_arguments_references(job, 0, false, err));
    TD_AUTO_FREE tensord_ref **group = TD_NEW_ARRAY(tensord_ref *, job->ref_count);
    for (size_t i = 0; i < tensord_worker_count(client); i++)
        TD_TRY(drop_on(job, tensord_worker_name(client, i), group, err));
    return TD_OK;
}

const td_command td_command_drop = {
    .name = "drop",
    .usage = "REF...",
    .summary = "release holders; a value goes with its last one",
    .details = "Workers take their turn in the cluster file's order. One that lacks any of its\n"
               "references drops none of them, and ends the command.",
    .examples = "tensorctl drop w0:x \"$y\"\n"
                "tensorctl drop w0:scratch --missing-ok",
    .least = 1,
    .most = TD_ANY_NUMBER,
    .flags = TD_WITH(MISSING_OK),
    .traits = TD_RUNS_ALONE,
    .run = run,
};
