/* Starting and finding the processes of local workers. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/error.h"

enum {
    TD_PROCESS_SOCKET = 3
};

/* tensord beside this program, in its build folder, or else a name to look for on PATH. Free it. */
char *td_process_daemon_path(void);

/* Starts a program in its own session, with its output in `log`, with `socket` as descriptor
 * TD_PROCESS_SOCKET, and with no other descriptor of ours. */
td_status td_process_start(char *const *argv, const char *log, int socket, pid_t *pid,
                           td_error *err);

/* The process that has locked a pid file: 0 for none, and -1 for one that we cannot see. The number
 * in the file may be stale, and by now another program's. */
pid_t td_process_holding(const char *pid_file);

/* Whether a process has ended, even if its parent has not collected it yet. */
bool td_process_has_ended(pid_t pid);

/* Whether it has a thread of that name. */
bool td_process_has_thread(pid_t pid, const char *name);

/* A few milliseconds, between two looks at something that gives no event. */
void td_process_pause(void);
