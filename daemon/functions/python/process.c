#include "daemon/functions/python/process.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "common/memory.h"
#include "daemon/functions/python/package.h"

/* Where the process finds them; see tensord/host/__main__.py. */
enum {
    CHILD_SOCKET = 3,
    CHILD_PACKAGE = 4,
    SOCKET_BUFFER = 1 << 20,
};

static void close_descriptor(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

/* A zip file in memory, above the descriptors that the process will use. */
static int open_package(void)
{
    TD_CLEANUP(close_descriptor) int fd = memfd_create("tensord.zip", MFD_CLOEXEC);
    if (fd < 0 ||
        write(fd, td_python_package, sizeof td_python_package) != (ssize_t)sizeof td_python_package)
        return -1;
    return fcntl(fd, F_DUPFD_CLOEXEC, CHILD_PACKAGE + 1);
}

static int spawn(const char *interpreter, int socket, int package, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, CHILD_SOCKET);
    posix_spawn_file_actions_adddup2(&actions, package, CHILD_PACKAGE);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, CHILD_PACKAGE + 1);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

    char *const argv[] = {(char *)interpreter, "/proc/self/fd/4", NULL};
    int cause = posix_spawnp(pid, interpreter, &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

td_status td_python_spawn(const char *interpreter, pid_t *pid, int *fd, td_error *err)
{
    int ends[2];
    TD_CLEANUP(close_descriptor) int package = open_package();
    if (package < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return td_fail(err, TD_FAILED, "cannot start Python: %s", td_system_text(errno).text);
    for (size_t i = 0; i < TD_COUNT(ends); i++)
        setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER}, sizeof(int));
    int cause = spawn(interpreter, ends[1], package, pid);
    close(ends[1]);
    if (cause == 0) {
        *fd = ends[0];
        return TD_OK;
    }
    close(ends[0]);
    return td_fail(err, cause == ENOENT ? TD_NOT_FOUND : TD_FAILED,
                   "cannot start the Python interpreter %s: %s", interpreter,
                   td_system_text(cause).text);
}

char *td_python_find_library(void)
{
    TD_AUTO_FREE char *installed = td_format("%s/libtensord.so.0", td_python_library_folder);
    const char *const places[] = {"libtensord.so", "../client/lib/libtensord.so.0", installed};
    TD_AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    for (size_t i = 0; program && i < TD_COUNT(places); i++) {
        int length = (int)(strrchr(program, '/') - program);
        char *path = td_format("%.*s/%s", length, program, places[i]);
        if (access(path, F_OK) == 0)
            return path;
        free(path);
    }
    return NULL;
}

/* Takes the last name off an absolute path, and gives it. */
static const char *cut_name(char *path)
{
    char *slash = strrchr(path, '/');
    if (!slash)
        return "";
    *slash = '\0';
    return slash + 1;
}

char *td_python_find_interpreter(void)
{
    /* pip installs the worker as PREFIX/lib/python3.N/site-packages/tensord/tensord. */
    TD_AUTO_FREE char *prefix = realpath("/proc/self/exe", NULL);
    if (!prefix || fnmatch("*/python3.*/*-packages/tensord/tensord", prefix, 0) != 0)
        return NULL;
    for (int level = 0; level < 3; level++)
        cut_name(prefix);
    const char *name = cut_name(prefix);
    cut_name(prefix);
    TD_AUTO_FREE char *path = td_format("%s/bin/%s", prefix, name);
    return td_strdup(access(path, X_OK) == 0 ? path : name);
}

void td_python_kill(pid_t pid)
{
    kill(-pid, SIGKILL);
}

bool td_python_reap(pid_t pid, td_error *how)
{
    /* Until it is collected, no other process can get the number of its group. */
    siginfo_t end = {0};
    if (waitid(P_PID, (id_t)pid, &end, WEXITED | WNOHANG | WNOWAIT) != 0 || end.si_pid == 0)
        return false;
    td_python_kill(pid);
    waitpid(pid, NULL, 0);
    const char *name = sigabbrev_np(end.si_status);
    if (end.si_code == CLD_EXITED)
        td_error_set(how, TD_FAILED, "the Python process exited with code %d", end.si_status);
    else
        td_error_set(how, TD_FAILED, "the Python process was killed by signal %d (SIG%s)",
                     end.si_status, name ? name : "RT");
    return true;
}

uint64_t td_python_resident_bytes(pid_t pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/statm", (int)pid);
    TD_CLEANUP(close_descriptor) int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
    text[TD_MAX(size, 0)] = '\0';
    const char *second = strchr(text, ' ');
    return second ? strtoull(second, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}
