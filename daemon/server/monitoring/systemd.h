/* The worker's side of systemd's protocols, sd_notify(3) and sd_listen_fds(3). Without systemd all
 * of this does nothing. */
#pragma once

#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/error.h"

typedef struct td_systemd {
    int listen_fd; /* the activated sockets, or 0 */
    int metrics_fd;
    uint64_t watchdog; /* microseconds, or 0 */
    int notify_fd;     /* -1 for none */
    struct sockaddr_un manager;
    socklen_t manager_size;
} td_systemd;

/* Takes systemd's variables out of the environment, which Python's processes inherit. So call it
 * before any thread starts. Close it also after a failure. */
td_status td_systemd_open(td_systemd *systemd, td_error *err);
void td_systemd_close(td_systemd *systemd);

/* Sends lines of "KEY=VALUE". */
void td_systemd_notify(const td_systemd *systemd, const char *state);
