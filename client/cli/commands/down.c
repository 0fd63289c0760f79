#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/folder.h"
#include "client/cli/job.h"
#include "client/cli/output.h"
#include "client/cli/process.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/memory.h"
#include "common/saving.h"

enum {
    STOP_SECONDS = 20,
    HURRY_SECONDS = 15,
    SAVE_SECONDS = 3600,
    KILL_SECONDS = 10,
};

static td_status open_folder(const td_job *job, td_folder *folder, td_error *err)
{
    if (td_job_flag(job, TD_FLAG_DIR))
        return td_folder_open(folder, td_job_flag(job, TD_FLAG_DIR), err);
    const char *cluster = job->session->cluster;
    if (!cluster)
        return td_fail(err, TD_INVALID, "no cluster: give --dir DIR, or set TENSORD_CLUSTER");
    TD_AUTO_FREE char *path = realpath(cluster, NULL);
    if (!path)
        return td_fail(err, TD_NOT_FOUND, "%s: %s", cluster, td_system_text(errno).text);
    TD_AUTO_FREE char *copy = td_strdup(path);
    td_status status = td_folder_open(folder, dirname(copy), err);
    if (status == TD_NOT_FOUND ||
        (status == TD_OK && strcmp(path, td_folder_cluster_file(folder).text) != 0))
        return td_fail(err, TD_INVALID, "%s is not a cluster that 'tensorctl up' started", cluster);
    return status;
}

/* Signals whoever holds each pid file, and notes them in `pids`. */
static td_status signal_workers(const td_folder *folder, int number, pid_t *pids, td_error *err)
{
    for (size_t i = 0; i < folder->workers; i++) {
        pid_t pid = td_process_holding(td_folder_worker_file(folder, i, "pid").text);
        if (pid == 0)
            continue;
        /* A stopped process acts on no signal but SIGKILL. This goes first, since it would discard
         * the stop with which a leak checker attaches to a worker that is already exiting. */
        if (pid > 0)
            kill(pid, SIGCONT);
        if (pid < 0 || (kill(pid, number) != 0 && errno != ESRCH))
            return td_fail(err, TD_DENIED, "w%zu: belongs to another user or container", i);
        pids[i] = pid;
    }
    return TD_OK;
}

/* The index of a worker that is still there at the deadline, or else their number. */
static size_t await_workers(const td_folder *folder, const pid_t *pids, double seconds)
{
    int64_t deadline = td_now() + (int64_t)(seconds * TD_SECOND);
    for (size_t i = 0; i < folder->workers; i++) {
        while (pids[i] > 0 && !td_process_has_ended(pids[i])) {
            if (td_now() >= deadline)
                return i;
            td_process_pause();
        }
    }
    return folder->workers;
}

static bool is_any_saving(const td_folder *folder, const pid_t *pids)
{
    for (size_t i = 0; i < folder->workers; i++) {
        if (pids[i] > 0 && td_process_has_thread(pids[i], TD_SAVING_THREAD))
            return true;
    }
    return false;
}

/* Fails with what a worker's log says, from `offset` on, about a save that failed. */
static td_status check_saved(const td_folder *folder, size_t index, off_t offset, td_error *err)
{
    char line[TD_ERROR_SIZE];
    const char *said = NULL;
    FILE *log = fopen(td_folder_worker_file(folder, index, "log").text, "re");
    if (!log)
        return TD_OK;
    fseeko(log, offset, SEEK_SET);
    while (!said && fgets(line, sizeof line, log))
        said = strstr(line, TD_NOT_SAVED);
    fclose(log);
    return said ? td_fail(err, TD_FAILED, "w%zu: %.*s", index, (int)strcspn(said, "\"\n"), said)
                : TD_OK;
}

static td_status run(td_job *job, td_error *err)
{
    td_folder folder;
    TD_TRY(open_folder(job, &folder, err));
    pid_t pids[TD_MAX_LOCAL_WORKERS] = {0};
    off_t logged[TD_MAX_LOCAL_WORKERS] = {0};
    for (size_t i = 0; i < folder.workers; i++) {
        struct stat log;
        logged[i] = stat(td_folder_worker_file(&folder, i, "log").text, &log) ? 0 : log.st_size;
    }
    TD_TRY(signal_workers(&folder, SIGTERM, pids, err));
    double seconds = job->timeout > 0 ? TD_MIN(job->timeout, STOP_SECONDS) : STOP_SECONDS;
    size_t left = await_workers(&folder, pids, seconds);
    if (left < folder.workers) {
        /* On a second signal they cancel their work, but still save. */
        TD_TRY(signal_workers(&folder, SIGTERM, pids, err));
        left = await_workers(&folder, pids, HURRY_SECONDS);
        seconds += HURRY_SECONDS;
    }
    /* To kill one that is saving would lose its state. */
    while (left < folder.workers && seconds < SAVE_SECONDS && is_any_saving(&folder, pids)) {
        left = await_workers(&folder, pids, STOP_SECONDS);
        seconds += STOP_SECONDS;
    }
    if (left < folder.workers) {
        TD_AUTO_FREE char *warning =
            td_format("w%zu: did not stop in %g s; killing it", left, seconds);
        td_print_error(warning);
        TD_TRY(signal_workers(&folder, SIGKILL, pids, err));
        left = await_workers(&folder, pids, KILL_SECONDS);
    }
    if (left < folder.workers)
        return td_fail(err, TD_TIMEOUT, "w%zu: process %d does not end", left, (int)pids[left]);
    td_status status = TD_OK;
    for (size_t i = 0; i < folder.workers && status == TD_OK; i++)
        status = check_saved(&folder, i, logged[i], err);
    td_folder_discard(&folder);
    return status;
}

const td_command td_command_down = {
    .name = "down",
    .usage = "[--dir DIR]",
    .summary = "stop the workers that 'up' started",
    .details = "It returns once they have ended. After 20 seconds it has them cancel their\n"
               "work, and 15 later it kills any that are not saving their state. It fails if\n"
               "one could not save, but that one has ended too: 'tensorctl stop' would keep it.\n"
               "A temporary folder is removed; one that was given with --dir stays.",
    .examples = "tensorctl down\n"
                "tensorctl down --dir cluster",
    .flags = TD_WITH(DIR),
    .traits = TD_OFFLINE | TD_NOT_IN_BATCH,
    .run = run,
};
