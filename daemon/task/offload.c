/* Runs a task's work on an executor, and wakes the task when that is done. */
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <utlist.h>

#include "common/clock.h"
#include "common/memory.h"
#include "daemon/task/span.h"
#include "daemon/task/task_parts.h"
#include "daemon/tensor/executors.h"

enum {
    FINISHED = -1
};

typedef struct td_offload {
    td_work_item job;
    td_wait wait;
    td_scheduler *scheduler;
    td_continuation work;
    void (*after)(void *self);
    void *self;
    atomic_bool skipped;
    td_error *failure;
    td_span *span;
    atomic_int_fast64_t began;      /* 0 before that, and FINISHED after the work */
    struct td_offload *prev, *next; /* among the scheduler's */
    struct td_offload *prev_finished, *next_finished;
} offload;

void td_offload_skip(td_wait *wait)
{
    atomic_store(&TD_CONTAINER(wait, offload, wait)->skipped, true);
}

static void run_offload(td_work_item *job)
{
    offload *o = TD_CONTAINER(job, offload, job);
    td_error err;
    o->began = td_now();
    if (!atomic_load(&o->skipped) &&
        (TD_PROFILED(o->span) ? td_span_run(o->span, o->work, o->self, &err)
                              : o->work(o->self, &err)) != TD_OK)
        o->failure = td_error_copy(&err);
    o->began = FINISHED;

    /* The loop is woken under the lock, so that the scheduler cannot be freed before that. */
    td_scheduler *scheduler = o->scheduler;
    pthread_mutex_lock(&scheduler->mutex);
    if (!scheduler->finished)
        eventfd_write(scheduler->wakeup_fd, 1);
    DL_APPEND2(scheduler->finished, o, prev_finished, next_finished);
    pthread_mutex_unlock(&scheduler->mutex);
}

void td_offloads_collect(evutil_socket_t wakeup_fd, short events, void *self)
{
    td_scheduler *scheduler = self;
    eventfd_t count = 0;
    eventfd_read(wakeup_fd, &count);
    pthread_mutex_lock(&scheduler->mutex);
    offload *finished = TD_TAKE(scheduler->finished), *o = NULL, *following = NULL;
    pthread_mutex_unlock(&scheduler->mutex);

    DL_FOREACH_SAFE2(finished, o, following, next_finished) {
        DL_DELETE(scheduler->offloads, o);
        if (TD_PROFILED(o->span))
            td_span_finish_work(o->wait.task, o->span);
        if (o->failure)
            td_task_fail(o->wait.task, o->failure);
        td_wait_end(&o->wait);
        if (o->after)
            o->after(o->self);
        free(o->failure);
        free(o);
    }
}

static td_work_item *begin_offload(td_task *task, td_continuation work, void (*after)(void *self),
                                   void *self)
{
    offload *o = TD_NEW(offload);
    o->job.run = run_offload;
    o->job.client = task->origin.id;
    o->job.cancelled = &o->skipped;
    o->wait.cancel = td_offload_skip;
    o->scheduler = task->scheduler;
    o->work = work;
    o->after = after;
    o->self = self;
    o->span = TD_PROFILED(task->recording) ? td_span_take_work(task, true) : NULL;
    td_wait_begin(&o->wait, task);
    DL_APPEND(task->scheduler->offloads, o);
    return &o->job;
}

void td_task_offload(td_task *task, td_continuation work, void (*after)(void *self), void *self)
{
    td_runtime_submit(task->scheduler->runtime, begin_offload(task, work, after, self));
}

void td_task_offload_to(td_task *task, td_executors *pool, td_continuation work, void *self)
{
    td_executors_submit(pool, begin_offload(task, work, NULL, self));
}

td_status td_task_compute(td_task *task, bool small, td_continuation work, void *self,
                          td_error *err)
{
    if (!small) {
        td_task_offload(task, work, NULL, self);
        return TD_OK;
    }
    if (!TD_PROFILED(task->work))
        return work(self, err);
    td_span *span = td_span_take_work(task, false);
    td_status status = td_span_run(span, work, self, err);
    td_span_finish_work(task, span);
    return status;
}

static int oldest_first(const void *left, const void *right)
{
    const td_running_work *a = left, *b = right;
    return (a->began > b->began) - (a->began < b->began);
}

td_running_work *td_scheduler_running_work(const td_scheduler *scheduler, size_t *count,
                                           size_t *queued)
{
    size_t capacity = 1;
    td_running_work *running = TD_NEW(td_running_work);
    *count = *queued = 0;
    for (const offload *o = scheduler->offloads; o; o = o->next) {
        int64_t began = o->began;
        *queued += began == 0;
        if (began > 0) {
            TD_RESERVE(running, capacity, *count + 1);
            running[(*count)++] = (td_running_work){o->wait.task, began};
        }
    }
    qsort(running, *count, sizeof *running, oldest_first);
    return running;
}
