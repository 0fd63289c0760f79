#include "client/cli/arguments.h"

static td_status run(td_job *job, td_error *err)
{
    const char *word = td_job_argument(job, 0);
    td_bound bound = {0};
    if (td_argument_is_bound(job, word))
        TD_TRY(td_bindings_get(&job->session->bindings, word, &bound, err));
    /* This is how a batch prints a value that it has bound. */
    if (bound.value && !bound.ref && !job->bound && !job->destination.path) {
        job->echo = td_job_ref(bound.source);
        job->echoed = bound.value;
        return TD_OK;
    }
    tensord_ref *ref = NULL;
    TD_TRY(td_argument_reference(job, word, &ref, err));
    return td_job_start(job, tensord_ref_worker(ref), "fetch",
                        tensord_fetch_async(job->session->client, &ref, 1, &job->options));
}

const td_command td_command_fetch = {
    .name = "fetch",
    .usage = "REF",
    .summary = "wait for a value and download it",
    .examples = "tensorctl fetch w0:x\n"
                "tensorctl fetch w0:weight -o weight.npy",
    .least = 1,
    .most = 1,
    .flags = TD_OUTPUT_FLAGS,
    .traits = TD_GIVES_VALUES,
    .run = run,
};
