/* Spawns, kills and reaps a Python process, and measures its memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"

/* Runs the host that is built into the worker, in a session of its own. Of the worker's descriptors
 * it gets only standard error. `*fd` is the worker's end of the socket to it. */
td_status td_python_spawn(const char *interpreter, pid_t *pid, int *fd, td_error *err);

/* The path of the client library that was built or installed with the worker, or NULL. The caller
 * frees it. */
char *td_python_find_library(void);

/* The interpreter for which pip installed the worker, as a path or a name, or NULL if pip did not.
 * The caller frees it. */
char *td_python_find_interpreter(void);

/* Kills it, and whatever it started. Not once it has been reaped. */
void td_python_kill(pid_t pid);

/* Whether it has ended. If so, what it started is killed, and `how` says how it ended. */
bool td_python_reap(pid_t pid, td_error *how);

/* 0 if that cannot be found out. */
uint64_t td_python_resident_bytes(pid_t pid);
