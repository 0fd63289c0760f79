#include "client/cli/script.h"
#include "client/cli/words.h"
#include "common/memory.h"

/* Without a source, it removes the function. */
static td_status define_on_each(td_job *job, const char *source, td_error *err)
{
    tensord_client *client = job->session->client;
    const char *name = td_job_argument(job, 1);
    size_t count = 0, first = 0, end = 0;
    TD_AUTO_FREE char **workers = td_split_commas(td_job_argument(job, 0), false, &count);
    for (size_t i = 0; i < count; i++)
        TD_TRY(td_session_workers(job->session, workers[i], &first, &end, err));
    for (size_t i = 0; i < count; i++) {
        tensord_future *future =
            source ? tensord_define_async(client, workers[i], name, source, &job->options)
                   : tensord_undefine_async(client, workers[i], name, &job->options);
        TD_TRY(td_session_finish(job->session, future, NULL, err));
    }
    return TD_OK;
}

static td_status define(td_job *job, td_error *err)
{
    TD_AUTO_FREE char *source = NULL;
    TD_TRY(td_script_read(job, td_job_argument(job, 2), &source, err));
    return define_on_each(job, source, err);
}

static td_status undefine(td_job *job, td_error *err)
{
    return define_on_each(job, NULL, err);
}

const td_command td_command_define = {
    .name = "define",
    .usage = "WORKER[,WORKER...] NAME FILE.lua",
    .summary = "store a Lua script as a function, for call and remote",
    .details = "The file is as for 'run'. The function replaces an earlier one of its name, and\n"
               "hides an op of that name; op.NAME is always the op.",
    .examples = "tensorctl define w0,w1 block block.lua\n"
                "echo 'local x = ...; return x * 2' | tensorctl define w0 twice -",
    .least = 3,
    .most = 3,
    .traits = TD_RUNS_ALONE | TD_DEFINES,
    .run = define,
};

const td_command td_command_undefine = {
    .name = "undefine",
    .usage = "WORKER[,WORKER...] FUNCTION",
    .summary = "remove a function; calls that have begun go on",
    .examples = "tensorctl undefine w0,w1 block",
    .least = 2,
    .most = 2,
    .traits = TD_RUNS_ALONE,
    .run = undefine,
};
