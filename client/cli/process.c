#include "client/cli/process.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/file.h"
#include "common/memory.h"

char *td_process_daemon_path(void)
{
    static const char *const places[] = {"tensord", "../daemon/tensord", "../sbin/tensord"};
    char self[PATH_MAX];
    char *slash = realpath("/proc/self/exe", self) ? strrchr(self, '/') : NULL;
    for (size_t i = 0; slash && i < TD_COUNT(places); i++) {
        TD_AUTO_FREE char *path = td_format("%.*s/%s", (int)(slash - self), self, places[i]);
        char *resolved = access(path, X_OK) == 0 ? realpath(path, NULL) : NULL;
        if (resolved)
            return resolved;
    }
    return td_strdup("tensord");
}

td_status td_process_start(char *const *argv, const char *log, int socket, pid_t *pid,
                           td_error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, TD_PROCESS_SOCKET);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT | O_APPEND,
                                     0600);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    /* A pipe that the worker kept open would make `$(tensorctl up 2)` wait for ever. */
    posix_spawn_file_actions_addclosefrom_np(&actions, TD_PROCESS_SOCKET + 1);

    sigset_t all;
    sigset_t none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

    int cause = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (cause == ENOENT)
        return td_fail(err, TD_NOT_FOUND, "cannot find %s beside tensorctl or on PATH", argv[0]);
    if (cause != 0)
        return td_fail(err, TD_FAILED, "cannot start %s: %s", argv[0], td_system_text(cause).text);
    return TD_OK;
}

pid_t td_process_holding(const char *pid_file)
{
    int fd = open(pid_file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno == EACCES ? -1 : 0;
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    bool held = fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(fd);
    if (!held)
        return 0;
    return lock.l_pid > 0 ? lock.l_pid : -1;
}

bool td_process_has_ended(pid_t pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", (int)pid);
    FILE *in = fopen(text, "re");
    if (!in)
        return kill(pid, 0) != 0 && errno == ESRCH;
    const char *name_end = fgets(text, sizeof text, in) ? strrchr(text, ')') : NULL;
    fclose(in);
    return !name_end || strncmp(name_end, ") Z", 3) == 0;
}

bool td_process_has_thread(pid_t pid, const char *name)
{
    TD_AUTO_FREE char *pattern = td_format("/proc/%d/task/*/comm", (int)pid);
    TD_AUTO_FREE char *wanted = td_format("%s\n", name);
    glob_t threads = {0};
    bool found = false;
    glob(pattern, GLOB_NOSORT, NULL, &threads);
    for (size_t i = 0; i < threads.gl_pathc && !found; i++) {
        char text[32];
        FILE *in = fopen(threads.gl_pathv[i], "re");
        found = in && fgets(text, sizeof text, in) && strcmp(text, wanted) == 0;
        if (in)
            fclose(in);
    }
    globfree(&threads);
    return found;
}

void td_process_pause(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL);
}
