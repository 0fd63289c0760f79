/* The scheduler's state, and the functions that only this folder calls. */
#pragma once

#include <event2/event.h>
#include <pthread.h>

#include "common/memory.h"
#include "daemon/task/recording.h"

struct td_scheduler {
    struct event_base *base;
    td_runtime *runtime;
    const char *worker;
    td_task *tasks;
    size_t task_count;
    uint64_t next_number;
    /* Tasks that are over go first. A cancellation travels from caller to callee, and would else
     * never catch up with calls that go on making calls. */
    td_fair_queue ending, ready;
    uint64_t served; /* the origin that ran last */
    td_task *running;
    td_profiler *profiler;
    td_recording *fallback; /* for tasks that have none, while the worker is watched */
    bool slice_is_due;
    struct event *slice;

    struct td_offload *offloads; /* all that have not been collected, oldest first */

    /* How executors hand their work back. */
    pthread_mutex_t mutex;
    struct td_offload *finished;
    int wakeup_fd;
    struct event *wakeup;
};

static inline td_error *td_error_copy(const td_error *err)
{
    td_error *copy = TD_NEW(td_error);
    td_error_set(copy, err->status, "%s", err->message);
    return copy;
}

/* Puts it in the ready queue, unless it is ready already. */
void td_task_make_ready(td_task *task);
void td_task_dequeue(td_task *task);

/* The origin whose turns it uses. */
static inline uint64_t td_task_lane(const td_task *task)
{
    return task->arrived_from ? task->arrived_from : task->origin.id;
}

/* Ends a wait without waking its task. */
void td_wait_detach(td_wait *wait);

/* From now on its deadline cancels it. A task that never parks needs no timer. */
void td_task_keep_deadline(td_task *task);

/* An offload's `cancel`. Unlike others, that wait lasts until the executor has let go. */
void td_offload_skip(td_wait *wait);

/* For the scheduler's wakeup: ends the waits whose work the executors have handed back. */
void td_offloads_collect(evutil_socket_t wakeup_fd, short events, void *self);
