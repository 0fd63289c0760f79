/* A task's work on an executor, and its way back to the loop. */
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <utlist.h>

#include "common/memory.h"
#include "daemon/dist/profile/span.h"
#include "daemon/dist/tasks/task_parts.h"
#include "daemon/tensor/executors.h"

typedef struct td_offload {
    td_job job;
    td_wait wait;
    td_scheduler *scheduler;
    td_task_step work;
    void (*after)(void *self);
    void *self;
    atomic_bool skipped;
    td_error *failure;
    td_span *span;
    struct td_offload *prev, *next;
} offload;

void td_offload_skip(td_wait *wait)
{
    atomic_store(&TD_CONTAINER(wait, offload, wait)->skipped, true);
}

static void run_offload(td_job *job)
{
    offload *o = TD_CONTAINER(job, offload, job);
    td_error err;
    if (!atomic_load(&o->skipped) &&
        (TD_PROFILED(o->span) ? td_span_run(o->span, o->work, o->self, &err)
                              : o->work(o->self, &err)) != TD_OK)
        o->failure = td_error_copy(&err);

    /* The bell is rung under the lock, so that the scheduler cannot be freed before that. */
    td_scheduler *scheduler = o->scheduler;
    pthread_mutex_lock(&scheduler->mutex);
    if (!scheduler->finished)
        eventfd_write(scheduler->bell, 1);
    DL_APPEND(scheduler->finished, o);
    pthread_mutex_unlock(&scheduler->mutex);
}

void td_offloads_collect(evutil_socket_t bell, short events, void *self)
{
    td_scheduler *scheduler = self;
    eventfd_t rings = 0;
    eventfd_read(bell, &rings);
    pthread_mutex_lock(&scheduler->mutex);
    offload *finished = TD_TAKE(scheduler->finished), *o = NULL, *following = NULL;
    pthread_mutex_unlock(&scheduler->mutex);

    DL_FOREACH_SAFE(finished, o, following) {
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

static td_job *begin_offload(td_task *task, td_task_step work, void (*after)(void *self),
                             void *self)
{
    offload *o = TD_NEW(offload);
    o->job.run = run_offload;
    o->job.cancelled = &o->skipped;
    o->job.cancelled = &o->skipped;
    o->wait.cancel = td_offload_skip;
    o->scheduler = task->scheduler;
    o->work = work;
    o->after = after;
    o->self = self;
    o->span = TD_PROFILED(task->recording) ? td_span_take_work(task, true) : NULL;
    td_wait_begin(&o->wait, task);
    return &o->job;
}

void td_task_offload(td_task *task, td_task_step work, void (*after)(void *self), void *self)
{
    td_runtime_submit(task->scheduler->runtime, begin_offload(task, work, after, self));
}

void td_task_offload_to(td_task *task, td_executors *pool, td_task_step work, void *self)
{
    td_executors_submit(pool, begin_offload(task, work, NULL, self));
}

td_status td_task_compute(td_task *task, bool small, td_task_step work, void *self, td_error *err)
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
