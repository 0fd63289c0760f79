#include "client/cli/arguments.h"

static td_status run(td_job *job, td_error *err)
{
    tensord_ref *ref = NULL;
    TD_TRY(td_job_promise(job, 1, err));
    TD_TRY(td_argument_reference(job, td_job_argument(job, 0), &ref, err));
    return td_job_start(
        job, tensord_ref_worker(ref), "fork",
        tensord_fork_async(job->session->client, ref, &job->options, job->promised));
}

const td_command td_command_fork = {
    .name = "fork",
    .usage = "REF",
    .summary = "register one more holder of a value",
    .details = "The value stays until its last holder is dropped. Forks of a leaf share it.",
    .examples = "mine=$(tensorctl fork w0:x --ttl 600)\n"
                "tensorctl fork \"$y\" --name prediction",
    .least = 1,
    .most = 1,
    .flags = TD_KEEP_FLAGS,
    .traits = TD_GIVES_REFERENCES | TD_USES_CONTEXT,
    .run = run,
};
