#include "client/cli/listing.h"

static td_status run(td_job *job, td_error *err)
{
    return td_listing_print(job, &td_reference_lister, td_job_argument(job, 0), err);
}

const td_command td_command_ls = {
    .name = "ls",
    .usage = "[WORKER]",
    .summary = "list references",
    .examples = "tensorctl ls\n"
                "tensorctl ls w0 --json",
    .most = 1,
    .traits = TD_RUNS_ALONE,
    .run = run,
};
