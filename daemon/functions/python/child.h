/* Runs one Python process: starts it, enforces its limits, and replaces it when it ends. Loop
 * thread only. */
#pragma once

#include <sys/types.h>

#include "daemon/functions/python/host.h"
#include "daemon/functions/python/inputs.h"
#include "daemon/functions/python/socket.h"

typedef struct td_awaiting td_awaiting;
typedef struct td_reservation td_reservation;

typedef enum td_child_state {
    TD_CHILD_ABSENT, /* until its deadline */
    TD_CHILD_STARTING,
    TD_CHILD_IDLE,
    TD_CHILD_BUSY,
    TD_CHILD_ABANDONED, /* busy with a call that was cancelled */
    TD_CHILD_ENDING,    /* it has closed the socket, and how it ended is not yet known */
    TD_CHILD_KILLED,
} td_child_state;

typedef struct td_child {
    td_python *python;
    td_child_state state;
    int64_t deadline; /* of that state */
    pid_t pid;
    td_python_socket *sock;
    const char *form;    /* of the answer that is due */
    uint64_t generation; /* counts its processes, from 1 */
    bool has_started;
    unsigned failures; /* processes that have ended since one last answered a call */
    td_value to_free;  /* the numbers of what the process is still to free */
    td_inputs *inputs; /* of the calls on whose arguments its tensors may depend */

    /* The pool's. */
    td_reservation *reservation;
    td_awaiting *awaiting; /* oldest first */
    size_t instances;
} td_child;

/* Takes the question, for a child that is idle. A process whose answer does not have that form (see
 * td_python_expect()) is replaced. */
void td_child_ask(td_child *child, td_value question, const char *form);

/* Nobody waits for the answer any longer. Unless that comes soon, the process is replaced. */
void td_child_abandon(td_child *child);

/* The failure of a call that has passed max-python-time. */
td_status td_child_overtime(const td_child *child, td_error *err);

/* Notices an end, enforces the limits, and starts a process when one is due. */
void td_child_watch(td_child *child);

/* Closes the socket, which asks the process to exit. The other waits for that, and kills it at the
 * deadline. */
void td_child_stop(td_child *child);
void td_child_clear(td_child *child);
