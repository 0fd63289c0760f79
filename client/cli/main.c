/* tensorctl: the command-line client. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/job.h"
#include "client/cli/output.h"
#include "client/cli/signals.h"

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

static td_status run(td_session *session, td_invocation *line, td_error *err)
{
    td_job *job = td_job_new(session, line);
    td_status status = td_session_init(session, &job->line, err);
    if (status == TD_OK)
        status = td_job_begin(job, err);
    if (status == TD_OK)
        status = td_job_deliver(job, err);
    if (status != TD_OK) {
        session->failed = true;
        td_job_withdraw(job, td_session_tidy_deadline(session));
        session->reader_gone |= lost_its_reader(job);
    }
    td_job_unref(job);
    fflush(stdout);
    td_session_close(session);
    return status;
}

int main(int argc, char **argv)
{
    occupy_standard_descriptors();
    /* Both become errors of the write, so that there is time to tidy up. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    td_error err;
    td_session session = {0};
    td_invocation line;
    td_status status = td_invocation_parse(&line, argv + 1, argc > 0 ? (size_t)argc - 1 : 0, &err);
    if (status == TD_OK)
        status = run(&session, &line, &err);
    td_invocation_clear(&line);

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
