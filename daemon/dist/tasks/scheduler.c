/* Gives the tasks that are ready their turns on the loop. */
#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "common/clock.h"
#include "common/memory.h"
#include "daemon/dist/profile/span.h"
#include "daemon/dist/tasks/task_parts.h"

enum {
    TIME_SLICE = 500, /* the microseconds for which tasks may keep the loop from its sockets */
    LEEWAY = 32,
};

static td_fair_queue *queue_of(td_task *task)
{
    return td_task_is_over(task) ? &task->scheduler->ending : &task->scheduler->ready;
}

static uint64_t lane_of(const td_task *task)
{
    return task->arrived_from ? task->arrived_from : task->origin.id;
}

void td_task_dequeue(td_task *task)
{
    td_fair_remove(queue_of(task), &task->queued);
}

void td_task_make_ready(td_task *task)
{
    td_scheduler *scheduler = task->scheduler;
    if (task->ready)
        return;
    task->ready = true;
    td_fair_add(queue_of(task), &task->queued, td_task_is_over(task) ? 0 : lane_of(task));
    if (!scheduler->slice_is_due) {
        scheduler->slice_is_due = true;
        event_active(scheduler->slice, EV_TIMEOUT, 0);
    }
}

static td_task *first_ready(const td_scheduler *scheduler)
{
    td_fair_item *first = td_fair_first(&scheduler->ending);
    if (!first)
        first = td_fair_first(&scheduler->ready);
    return first ? TD_CONTAINER(first, td_task, queued) : NULL;
}

static void run_slice(evutil_socket_t fd, short events, void *self)
{
    td_scheduler *scheduler = self;
    int64_t until = td_now() + TIME_SLICE;
    /* Only now, so that those whose requests came meanwhile go first. */
    td_fair_end_turn(&scheduler->ready, scheduler->served);
    for (td_task *task = NULL; (task = first_ready(scheduler));) {
        td_task_dequeue(task);
        scheduler->served = lane_of(task);
        task->arrived_from = 0;
        scheduler->running = task;
        td_task_run(task, until);
        scheduler->running = NULL;
        if (first_ready(scheduler) && td_now() > until) {
            /* A timer, unlike an active event, lets the loop look at its sockets first. */
            evtimer_add(scheduler->slice, &(struct timeval){0});
            return;
        }
    }
    scheduler->slice_is_due = false;
}

int td_task_leeway(const td_task *task)
{
    const td_scheduler *scheduler = task->scheduler;
    bool alone = !first_ready(scheduler) &&
                 event_base_get_num_events(scheduler->base, EVENT_BASE_COUNT_ACTIVE) == 0;
    return alone ? LEEWAY : 1;
}

td_status td_scheduler_new(struct event_base *base, td_runtime *runtime, const char *worker,
                           td_scheduler **scheduler, td_error *err)
{
    int wakeup_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (wakeup_fd < 0)
        return td_fail(err, TD_FAILED, "cannot make an eventfd: %s", strerror(errno));
    td_scheduler *made = TD_NEW(td_scheduler);
    *made = (td_scheduler){
        .base = base,
        .runtime = runtime,
        .worker = worker,
        .slice = evtimer_new(base, run_slice, made),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .wakeup_fd = wakeup_fd,
        .wakeup = event_new(base, wakeup_fd, EV_READ | EV_PERSIST, td_offloads_collect, made),
    };
    if (!made->slice || !made->wakeup || event_add(made->wakeup, NULL) != 0)
        abort();
    *scheduler = made;
    return TD_OK;
}

void td_scheduler_free(td_scheduler *scheduler)
{
    assert(!scheduler->tasks);
    td_fair_free(&scheduler->ending);
    td_fair_free(&scheduler->ready);
    event_free(scheduler->slice);
    event_free(scheduler->wakeup);
    close(scheduler->wakeup_fd);
    pthread_mutex_destroy(&scheduler->mutex);
    free(scheduler);
}

td_runtime *td_scheduler_runtime(const td_scheduler *scheduler)
{
    return scheduler->runtime;
}

size_t td_scheduler_task_count(const td_scheduler *scheduler)
{
    return scheduler->task_count;
}

uint64_t td_scheduler_oldest_work(const td_scheduler *scheduler)
{
    const td_task *task = scheduler->tasks;
    while (task && task->passive)
        task = task->next;
    return task ? task->number : TD_NO_TASK;
}

uint64_t td_scheduler_next_number(const td_scheduler *scheduler)
{
    return scheduler->next_number;
}

void td_scheduler_cancel_all(td_scheduler *scheduler, const td_error *reason)
{
    td_task *task = NULL;
    DL_FOREACH(scheduler->tasks, task)
        td_task_cancel(task, reason);
}

void td_scheduler_record_all(td_scheduler *scheduler, td_recording *recording)
{
    scheduler->fallback = recording;
    for (td_task *task = scheduler->tasks; task && recording; task = task->next) {
        if (!task->recording)
            td_task_record(task, recording);
    }
}
