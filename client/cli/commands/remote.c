#include "client/cli/arguments.h"
#include "common/memory.h"

enum {
    MOST_RESULTS = 65536
};

/* The number of results that the line expects, or 0 if any will do. */
static td_status expected_results(const td_job *job, size_t *count, td_error *err)
{
    const char *given = td_job_flag(job, TD_FLAG_RESULTS);
    if (given)
        return td_count_parse("--results", given, MOST_RESULTS, count, err);
    if (job->bound)
        *count = job->bound;
    else if (job->options.name_count > 1)
        *count = job->options.name_count;
    return TD_OK;
}

static td_status run(td_job *job, td_error *err)
{
    const char *worker = td_job_argument(job, 0);
    const char *op = td_job_argument(job, 1);
    size_t count = 0;
    TD_TRY(expected_results(job, &count, err));
    if (count > 0)
        TD_TRY(td_job_promise(job, count, err));
    TD_CLEANUP(td_args_cleanup) tensord_args *args = tensord_args_new();
    TD_TRY(td_arguments_add(job, args, 2, err));
    return td_job_start(job, worker, op,
                        tensord_remote_async(job->session->client, worker, op, args, &job->options,
                                             job->promised, count));
}

const td_command td_command_remote = {
    .name = "remote",
    .usage = "WORKER OP ARG...",
    .summary = "run an op and keep its results on the worker",
    .details = "It takes the arguments of 'call', and prints one reference for each result.\n"
               "One name N for several results gives N.0, N.1 and so on.",
    .examples = "y=$(tensorctl remote w1 mul w0:x w0:x)\n"
                "tensorctl remote w0 randn '[256,784]' seed=1 --name weight --requires-grad\n"
                "tensorctl remote w0 max w0:scores 1 --async --results 2",
    .least = 2,
    .most = TD_ANY_NUMBER,
    .flags = TD_KEEP_FLAGS | TD_WITH(DTYPE) | TD_WITH(DEVICE) | TD_WITH(NO_GRAD) | TD_WITH(ASYNC) |
             TD_WITH(RESULTS) | TD_WITH(FROM) | TD_TABLE_FLAGS,
    .traits = TD_GIVES_REFERENCES | TD_USES_CONTEXT | TD_CALLS,
    .run = run,
};
