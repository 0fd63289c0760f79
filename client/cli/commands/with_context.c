#include "client/cli/child.h"
#include "common/memory.h"

static td_status run(td_job *job, td_error *err)
{
    td_session *session = job->session;
    const char *worker = td_job_argument(job, 0);
    if (job->line.tail_count == 0)
        return td_fail(err, TD_INVALID, "no command to run; usage: tensorctl %s %s",
                       job->line.command->name, job->line.command->usage);
    tensord_future *future = tensord_context_open_async(
        session->client, worker ? worker : tensord_worker_name(session->client, 0), &job->options);
    TD_CLEANUP(td_result_cleanup) tensord_value *result = NULL;
    TD_TRY(td_session_finish(session, future, &result, err));
    const char *id = tensord_value_text(tensord_value_item(result, 0));
    td_session_enter_context(session, id);

    setenv("TENSORD_CONTEXT", id, 1);
    return td_child_run(job, err);
}

const td_command td_command_with_context = {
    .name = "with-context",
    .usage = "[WORKER] -- COMMAND...",
    .summary = "run a command in a fresh context",
    .details = "The command gets TENSORD_CONTEXT, and the signals that are sent to tensorctl.\n"
               "The context is freed however either of them ends. Its home is WORKER, or the\n"
               "first in the cluster file. The exit status is the command's.",
    .examples = "tensorctl with-context -- ./train-step.sh",
    .most = 1,
    .traits = TD_NOT_IN_BATCH | TD_TAKES_TAIL,
    .run = run,
};
