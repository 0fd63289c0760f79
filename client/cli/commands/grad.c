#include "client/cli/arguments.h"

static td_status run(td_job *job, td_error *err)
{
    tensord_ref *leaf = NULL;
    TD_TRY(td_argument_reference(job, td_job_argument(job, 0), &leaf, err));
    return td_job_start(job, tensord_ref_worker(leaf), "grad",
                        tensord_gradient_async(job->session->client, leaf, &job->options));
}

const td_command td_command_grad = {
    .name = "grad",
    .usage = "REF",
    .summary = "print the context's gradient of a leaf",
    .details = "After retain-grad, also of a result.",
    .examples = "tensorctl grad w0:x",
    .least = 1,
    .most = 1,
    .flags = TD_OUTPUT_FLAGS,
    .traits = TD_GIVES_VALUES | TD_NEEDS_CONTEXT,
    .run = run,
};
