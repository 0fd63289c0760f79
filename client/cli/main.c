/* tensorctl: the command-line client. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/dispatch.h"
#include "client/cli/output.h"
#include "client/cli/profiling.h"
#include "client/cli/signals.h"
#include "client/lib/spool.h"
#include "common/memory.h"

#define COMMAND_ROW(name, heading) {&td_command_##name, heading},
static const td_command_row commands[] = {TD_COMMANDS(COMMAND_ROW){NULL, NULL}};

/* If one of the three is closed, a socket would get its number, and with it our output. Opened the
 * wrong way round, it still fails when it is used. */
static void occupy_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd ? O_RDONLY : O_WRONLY) < 0)
            _exit(TD_FAILED);
    }
}

static bool lost_its_reader(const td_job *job)
{
    struct pollfd out = {.fd = STDOUT_FILENO};
    return job->destination.path && strcmp(job->destination.path, "-") == 0 &&
           poll(&out, 1, 0) == 1;
}

/* For --profile. A command that runs another program has that one profiled too. */
static td_status start_profile(td_job *job, td_profiling *profiling, char **spool, td_error *err)
{
    const td_command *command = job->line.command;
    const char *path = td_job_flag(job, TD_FLAG_PROFILE);
    if (command == &td_command_profile || command == &td_command_help)
        return TD_OK;
    if (!path &&
        (td_job_flag(job, TD_FLAG_PROFILE_SHAPES) || td_job_flag(job, TD_FLAG_PROFILE_MEMORY)))
        return td_fail(err, TD_INVALID,
                       "--profile-shapes and --profile-memory need --profile FILE");
    if (!path)
        return TD_OK;
    bool offline = command->traits & TD_OFFLINE;
    if (!offline)
        TD_TRY(td_session_connect(job->session, err));
    TD_TRY(td_profiling_start(profiling, job->session->client, &job->line, path, err));
    if (offline || !(command->traits & TD_TAKES_TAIL))
        return TD_OK;
    return td_spool_create(profiling->profile->id, profiling->profile->flags, spool, err);
}

static td_status finish_profile(td_profiling *profiling, const char *spool, td_error *err)
{
    if (spool)
        TD_TRY(td_spool_drain(spool, &profiling->profile->events, err));
    return td_profiling_finish(profiling, err);
}

static td_status run(td_session *session, td_command_line *line, td_error *err)
{
    td_job *job = td_job_new(session, line);
    td_status status = td_session_init(session, &job->line, err);
    td_profiling profiling = {0};
    TD_AUTO_FREE char *spool = NULL;
    if (status == TD_OK)
        status = start_profile(job, &profiling, &spool, err);
    if (status == TD_OK)
        status = td_job_begin(job, err);
    if (status == TD_OK)
        status = td_job_deliver(job, err);
    if (status != TD_OK) {
        session->failed = true;
        td_job_cancel(job, td_session_release_deadline(session));
        session->reader_gone |= lost_its_reader(job);
    }
    td_job_unref(job);
    fflush(stdout);
    td_session_release(session);
    /* The trace of a command that failed is written too. */
    td_error unwritten;
    if (profiling.profile && finish_profile(&profiling, spool, &unwritten) != TD_OK &&
        status == TD_OK)
        status = td_fail(err, unwritten.status, "%s", unwritten.message);
    td_profiling_clear(&profiling);
    td_session_close(session);
    return status;
}

int main(int argc, char **argv)
{
    occupy_standard_descriptors();
    /* Both become errors of the write, so that there is time to clean up. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    td_error err;
    td_session session = {0};
    td_command_line line;
    td_status status =
        td_command_line_parse(&line, commands, argv + 1, argc > 0 ? (size_t)argc - 1 : 0, &err);
    if (status == TD_OK)
        status = run(&session, &line, &err);
    td_command_line_clear(&line);

    if (td_signal_caught())
        td_signal_die(td_signal_caught());
    if (session.reader_gone)
        td_signal_die(SIGPIPE);
    if (status != TD_OK) {
        td_print_error(err.message);
        return (int)status;
    }
    if (session.exit_signal)
        td_signal_die(session.exit_signal);
    return session.exit_status;
}
