#include "daemon/server/monitoring/systemd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "common/file.h"
#include "common/memory.h"
#include "daemon/server/quantity.h"

enum {
    FIRST_SOCKET = 3
};

/* 0 unless the variable is a positive number. */
static uint64_t number(const char *variable)
{
    const char *text = getenv(variable);
    uint64_t value = 0;
    td_error ignored;
    return text && td_parse_count(text, UINT64_C(1) << 52, &value, &ignored) == TD_OK ? value : 0;
}

static bool names_this_process(const char *variable)
{
    return number(variable) == (uint64_t)getpid();
}

static td_status take_sockets(td_systemd *systemd, td_error *err)
{
    uint64_t count = names_this_process("LISTEN_PID") ? number("LISTEN_FDS") : 0;
    TD_AUTO_FREE char *names = td_strdup(getenv("LISTEN_FDNAMES"));
    char *rest = names;
    for (uint64_t i = 0; i < count; i++) {
        const char *name = strsep(&rest, ":");
        bool metrics = name && strcmp(name, "metrics") == 0;
        int *fd = metrics ? &systemd->metrics_fd : &systemd->listen_fd;
        if (*fd)
            return td_fail(err, TD_INVALID,
                           "systemd passed more than one socket for %s; keep one ListenStream=",
                           metrics ? "metrics" : "requests");
        *fd = FIRST_SOCKET + (int)i;
        fcntl(*fd, F_SETFD, FD_CLOEXEC);
    }
    return TD_OK;
}

static td_status find_manager(td_systemd *systemd, td_error *err)
{
    const char *path = getenv("NOTIFY_SOCKET");
    if (!path || !*path)
        return TD_OK;
    size_t length = strlen(path);
    if (!strchr("/@", *path) || length >= sizeof systemd->manager.sun_path)
        return td_fail(err, TD_INVALID, "NOTIFY_SOCKET is '%.200s', which is no Unix socket's name",
                       path);
    systemd->manager.sun_family = AF_UNIX;
    memcpy(systemd->manager.sun_path, path, length);
    if (*path == '@')
        systemd->manager.sun_path[0] = '\0';
    systemd->manager_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    systemd->notify_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (systemd->notify_fd < 0)
        return td_fail(err, TD_FAILED, "cannot notify systemd: %s", td_system_text(errno).text);
    /* At boot its queue may be full for a moment, and "ready" must not get lost. */
    struct timeval patience = {.tv_sec = 2};
    setsockopt(systemd->notify_fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (!getenv("WATCHDOG_PID") || names_this_process("WATCHDOG_PID"))
        systemd->watchdog = number("WATCHDOG_USEC");
    return TD_OK;
}

td_status td_systemd_open(td_systemd *systemd, td_error *err)
{
    static const char *const variables[] = {"LISTEN_PID",    "LISTEN_FDS",   "LISTEN_FDNAMES",
                                            "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"};
    *systemd = (td_systemd){.notify_fd = -1};
    TD_TRY(take_sockets(systemd, err));
    TD_TRY(find_manager(systemd, err));
    for (size_t i = 0; i < TD_COUNT(variables); i++)
        unsetenv(variables[i]);
    return TD_OK;
}

void td_systemd_close(td_systemd *systemd)
{
    if (systemd->notify_fd >= 0)
        close(systemd->notify_fd);
    systemd->notify_fd = -1;
}

void td_systemd_notify(const td_systemd *systemd, const char *state)
{
    if (systemd->notify_fd < 0)
        return;
    while (sendto(systemd->notify_fd, state, strlen(state), MSG_NOSIGNAL,
                  (const struct sockaddr *)&systemd->manager, systemd->manager_size) < 0 &&
           errno == EINTR) {
    }
}
