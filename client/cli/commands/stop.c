#include "client/cli/job.h"
#include "client/cli/output.h"
#include "common/memory.h"

static td_status run(td_job *job, td_error *err)
{
    size_t count = job->line.count, first = 0, end = 0;
    for (size_t i = 0; i < count; i++)
        TD_TRY(td_session_workers(job->session, td_job_argument(job, i), &first, &end, err));
    tensord_options options = td_job_plain_options(job);
    bool now = td_job_flag(job, TD_FLAG_NOW) != NULL;
    bool force = td_job_flag(job, TD_FLAG_FORCE) != NULL;
    TD_AUTO_FREE tensord_future **futures = TD_NEW_ARRAY(tensord_future *, count);
    for (size_t i = 0; i < count; i++)
        futures[i] = (force ? tensord_force_stop_worker_async : tensord_stop_worker_async)(
            job->session->client, td_job_argument(job, i), now, &options);

    /* Each failure gets its line, and the last is the command's own. */
    td_status outcome = TD_OK;
    for (size_t i = 0; i < count; i++) {
        td_error problem;
        td_status status = td_session_finish(job->session, futures[i], NULL, &problem);
        if (status != TD_OK && outcome != TD_OK)
            td_print_error(err->message);
        if (status != TD_OK)
            outcome = td_fail(err, status, "%s", problem.message);
    }
    return outcome;
}

const td_command td_command_stop = {
    .name = "stop",
    .usage = "WORKER... [--now] [--force]",
    .summary = "let workers finish what they have begun, and stop them",
    .details = "It takes the role admin, and returns once they have stopped. They refuse new\n"
               "work meanwhile. If one cannot save its state, the command fails, and that\n"
               "worker goes on serving, unless --force is given.",
    .examples = "tensorctl stop w1\n"
                "tensorctl stop w0 w1 --now",
    .least = 1,
    .most = TD_ANY_NUMBER,
    .flags = TD_WITH(NOW) | TD_WITH(FORCE),
    .traits = TD_RUNS_ALONE,
    .run = run,
};
