#include <inttypes.h>

#include "client/cli/child.h"
#include "client/cli/grid.h"
#include "client/cli/output.h"
#include "client/cli/profiling.h"
#include "client/lib/spool.h"
#include "common/memory.h"

static const td_grid_column columns[] = {
    {"worker", "WORKER"},     {"category", "CATEGORY"}, {"count", "COUNT"}, {"self_ms", "SELF_MS"},
    {"total_ms", "TOTAL_MS"}, {"size", "BYTES"},        {"name", "NAME"},   {NULL},
};

/* A user's text must not drive the terminal. */
static void add_text(td_grid *grid, const char *key, const char *text)
{
    TD_AUTO_FREE char *safe = td_strdup(text);
    for (char *at = safe; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            *at = '?';
    }
    td_grid_text(grid, key, safe);
}

static void print_table(FILE *out, const td_trace *trace)
{
    TD_CLEANUP(td_grid_cleanup) td_grid *grid = td_grid_new(columns, TD_GRID_TABLE);
    for (const td_summary_row *row = trace->rows; row && row < trace->rows + trace->row_count;
         row++) {
        char number[32];
        td_grid_row(grid);
        add_text(grid, "worker", row->worker ? row->worker : "client");
        add_text(grid, "category", row->category->text);
        snprintf(number, sizeof number, "%" PRIu64, row->count);
        td_grid_text(grid, "count", number);
        snprintf(number, sizeof number, "%.3f", (double)row->self_time / 1e6);
        td_grid_text(grid, "self_ms", number);
        snprintf(number, sizeof number, "%.3f", (double)row->total_time / 1e6);
        td_grid_text(grid, "total_ms", number);
        td_grid_text(grid, "size", row->bytes ? td_size_text(row->bytes).text : NULL);
        add_text(grid, "name", row->name->text);
    }
    td_grid_write(grid, out);
}

static void print_summary(const td_job *job, tensord_profile *profile)
{
    if (job->json) {
        TD_CLEANUP(td_result_cleanup) tensord_value *summary = tensord_profile_summary(profile);
        td_value_print(stdout, TD_PRINT_JSON, summary);
        putchar('\n');
        return;
    }
    const char *path = td_job_flag(job, TD_FLAG_OUTPUT);
    bool stdout_is_taken = job->line.tail_count > 0 || (path && strcmp(path, "-") == 0);
    print_table(stdout_is_taken ? stderr : stdout, profile->trace);
}

static td_status profile_command(td_job *job, tensord_profile *profile, td_error *err)
{
    TD_AUTO_FREE char *spool = NULL;
    TD_TRY(td_spool_create(profile->id, profile->flags, &spool, err));
    td_status status = td_child_run(job, err);
    td_error unread;
    if (td_spool_drain(spool, &profile->events, &unread) != TD_OK && status == TD_OK)
        return td_fail(err, unread.status, "%s", unread.message);
    return status;
}

/* Ctrl-C only ends the period early: the answers to the cancels bring the last events. */
static td_status profile_workers(td_job *job, tensord_profile *profile, double seconds,
                                 td_error *err)
{
    td_session *session = job->session;
    size_t count = job->line.count ? job->line.count : tensord_worker_count(session->client);
    tensord_options options = td_job_plain_options(job);
    TD_AUTO_FREE tensord_future **futures = TD_NEW_ARRAY(tensord_future *, count);
    for (size_t i = 0; i < count; i++) {
        const char *worker =
            job->line.count ? td_job_argument(job, i) : tensord_worker_name(session->client, i);
        futures[i] = tensord_profile_worker_async(profile, worker, seconds, &options);
    }
    td_status status = TD_OK;
    for (size_t i = 0; i < count; i++) {
        td_error problem;
        if (td_session_wait(session, futures[i], &problem) != TD_OK && status == TD_OK)
            status = td_fail(err, problem.status, "%s", problem.message);
    }
    for (size_t i = 0; i < count; i++)
        tensord_future_cancel(futures[i]);
    session->failed = status != TD_OK;
    int64_t deadline = td_session_release_deadline(session);
    for (size_t i = 0; i < count; i++) {
        td_future_await(futures[i], deadline);
        tensord_future_free(futures[i]);
    }
    return status;
}

static td_status check_line(td_job *job, double *seconds, td_error *err)
{
    const td_command_line *line = &job->line;
    TD_TRY(td_command_line_seconds(line, TD_FLAG_DURATION, seconds, err));
    if (td_job_flag(job, TD_FLAG_PROFILE))
        return td_fail(err, TD_INVALID, "profile takes its file as -o FILE");
    if (line->tail_count ? line->count || td_job_flag(job, TD_FLAG_DURATION) : *seconds == 0)
        return td_fail(err, TD_INVALID,
                       "give either '-- COMMAND...', or --duration SECONDS with any workers");
    /* A script may start a cluster of its own. */
    if (job->session->cluster || !line->tail_count)
        TD_TRY(td_session_connect(job->session, err));
    for (size_t i = 0, first = 0, end = 0; i < line->count; i++)
        TD_TRY(td_session_workers(job->session, line->arguments[i], &first, &end, err));
    return TD_OK;
}

static td_status run(td_job *job, td_error *err)
{
    double seconds = 0;
    TD_TRY(check_line(job, &seconds, err));
    TD_CLEANUP(td_profiling_clear) td_profiling profiling = {0};
    TD_TRY(td_profiling_start(&profiling, job->session->client, &job->line,
                              td_job_flag(job, TD_FLAG_OUTPUT), err));
    td_status status = job->line.tail_count ? profile_command(job, profiling.profile, err)
                                            : profile_workers(job, profiling.profile, seconds, err);
    /* What there is is worth keeping, also when a worker was lost. */
    td_error unwritten;
    if (td_profiling_finish(&profiling, &unwritten) != TD_OK && status == TD_OK)
        return td_fail(err, unwritten.status, "%s", unwritten.message);
    if (status == TD_OK || profiling.profile->trace->row_count)
        print_summary(job, profiling.profile);
    return status;
}

const td_command td_command_profile = {
    .name = "profile",
    .usage = "-- COMMAND... | [WORKER...] --duration SECONDS",
    .summary = "trace a script, or whole workers for a period",
    .details = "With a command, it profiles every request of the tensorctl runs and library\n"
               "programs that the command starts, and exits with its status. With --duration,\n"
               "it profiles all that the workers do for anyone, until the time is up or Ctrl-C.\n"
               "-o FILE writes a Chrome trace for Perfetto. It prints a summary: after a\n"
               "command on standard error, and with --json always on standard output.",
    .examples = "tensorctl profile -o trace.json -- ./train.sh\n"
                "tensorctl profile -o trace.json w0 w1 --duration 10",
    .most = TD_ANY_NUMBER,
    .flags = TD_WITH(OUTPUT) | TD_WITH(DURATION),
    .traits = TD_NOT_IN_BATCH | TD_TAKES_TAIL | TD_OFFLINE,
    .run = run,
};
