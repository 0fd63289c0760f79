/* Calls that a process has begun and not finished. Loop thread only.
 *
 * An `async def` call runs in turns, each of which is a question and its answer. Between them it
 * has no reservation, and the process says when it has something to run again. */
#pragma once

#include "daemon/functions/python/child.h"
#include "daemon/task/task.h"

typedef struct td_instance td_instance;

/* Its owner embeds it, zeroed. */
struct td_awaiting {
    uint64_t number; /* by which the process knows the call */
    td_child *child;
    uint64_t generation; /* of that child */
    bool has_awaited;

    const td_instance *instance;
    int64_t deadline;
    bool asleep, woken;
    td_wait wait;
    td_awaiting *prev, *next;
};

/* Before the first question. If the task ends before td_awaiting_end(), the process is told to
 * cancel the call. `instance` may be NULL. */
void td_awaiting_begin(td_awaiting *call, td_child *child, const td_instance *instance,
                       td_task *task);
void td_awaiting_end(td_awaiting *call);

/* Holds back the task's next continuation until the call can go on. */
void td_awaiting_sleep(td_awaiting *call);

/* It ignores a number that it does not have. */
void td_awaiting_wake(td_child *child, uint64_t number);

/* Fails those that have awaited: an instance's, or with NULL all of them. */
void td_awaiting_fail(td_child *child, const td_instance *instance, const td_error *cause);

/* Fails those that have awaited and passed max-python-time. */
void td_awaiting_watch(td_child *child);
