#include <math.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/complete/candidates.h"
#include "client/cli/job.h"
#include "common/clock.h"
#include "common/memory.h"

enum {
    MOST_SECONDS = 600
};

static double timeout_of(const td_job *job)
{
    const char *text = getenv("TENSORD_COMPLETION_TIMEOUT");
    double seconds = text ? strtod(text, NULL) : 0;
    if (td_job_flag(job, TD_FLAG_TIMEOUT))
        seconds = job->timeout > 0 ? job->timeout : MOST_SECONDS;
    return seconds > 0 ? TD_MIN(seconds, MOST_SECONDS) : 1;
}

static void give_up(int number)
{
    _exit(TD_OK);
}

static td_status run(td_job *job, td_error *err)
{
    /* Reading a file or resolving a name can block too. Whole lines are out by then. */
    double seconds = timeout_of(job);
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGALRM, give_up);
    alarm((unsigned)ceil(seconds) + 1);

    td_position position = td_position_find(job->line.table, job->line.tail, job->line.tail_count);
    /* The shell has expanded nothing. */
    bool at_home = position.cluster && strncmp(position.cluster, "~/", 2) == 0 && getenv("HOME");
    TD_AUTO_FREE char *path =
        at_home ? td_format("%s%s", getenv("HOME"), position.cluster + 1) : NULL;
    td_session *session = job->session;
    const char *own = session->cluster;
    if (position.cluster)
        session->cluster = path ? path : position.cluster;
    td_candidates_print(
        &(td_candidates){&position, session, td_now() + (int64_t)(seconds * TD_SECOND)});
    session->cluster = own;
    return TD_OK;
}

const td_command td_command_complete = {
    .name = "complete",
    .usage = "-- WORD...",
    .summary = "list what could finish a command line, for shells",
    .details = "The WORDs follow 'tensorctl', and the last is the one being typed. The first\n"
               "line is 'words', or what the shell is to offer itself ('files', 'folders' or\n"
               "'programs'), then a tab and the start of the word that is no part of a path.\n"
               "Each other line is a word, perhaps with a tab and a description. It waits a\n"
               "second for the workers, and leaves out whatever fails.",
    .examples = "tensorctl complete -- fetch w0:we",
    .traits = TD_OFFLINE | TD_NOT_IN_BATCH | TD_TAKES_TAIL,
    .run = run,
};
