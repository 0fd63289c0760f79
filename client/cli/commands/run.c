#include "client/cli/arguments.h"
#include "client/cli/script.h"
#include "common/memory.h"

static td_status run(td_job *job, td_error *err)
{
    const char *worker = td_job_argument(job, 0);
    TD_AUTO_FREE char *name = td_script_name(td_job_argument(job, 1));
    TD_AUTO_FREE char *source = NULL;
    TD_TRY(td_script_read(job, td_job_argument(job, 1), &source, err));
    TD_CLEANUP(td_args_cleanup) tensord_args *args = tensord_args_new();
    TD_TRY(td_arguments_add(job, args, 2, err));
    return td_job_start(
        job, worker, name,
        tensord_run_async(job->session->client, worker, name, source, args, &job->options));
}

const td_command td_command_run = {
    .name = "run",
    .usage = "WORKER FILE.lua ARG...",
    .summary = "run a Lua script on a worker and print what it returns",
    .details = "The script gets the arguments of 'call' in '...', with the keywords as a last\n"
               "table; ref:w0:x gives it the reference itself. What it prints comes on standard\n"
               "error. A FILE of - is standard input. --timeout bounds the whole script.",
    .examples = "echo 'local x = ...; return (x * x):sum()' | tensorctl run w0 - '[1,2,3]'\n"
                "tensorctl run w0 train.lua w0:images w0:labels epochs=5 --timeout 0",
    .least = 2,
    .most = TD_ANY_NUMBER,
    .flags = TD_WITH(DTYPE) | TD_WITH(DEVICE) | TD_WITH(NO_GRAD) | TD_OUTPUT_FLAGS | TD_TABLE_FLAGS,
    .traits = TD_GIVES_VALUES | TD_USES_CONTEXT | TD_RUNS_ALONE,
    .run = run,
};
