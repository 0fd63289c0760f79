/* Runs the tasks that are ready, in time slices, and frees those that have ended. */
#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "common/clock.h"
#include "common/memory.h"
#include "daemon/task/span.h"
#include "daemon/task/task_parts.h"

enum {
    TIME_SLICE = 500, /* the microseconds for which tasks may keep the loop from its sockets */
    LONG_OVERRUN = 8000,
    LONGEST_PAUSE = 50000,
    IDLE_SIZE_FACTOR = 32,
};

static void end(td_task *task)
{
    task->ended = true;
    if (task->timer)
        event_free(TD_TAKE(task->timer));
    /* From the head each time, since cancelling one wait may end others. */
    for (td_wait *wait = task->waits; wait;) {
        if (wait->cancel == td_offload_skip) {
            td_offload_skip(wait);
            wait = wait->next;
        } else {
            td_wait_detach(wait);
            wait->cancel(wait);
            wait = task->waits;
        }
    }
    if (task->kind->ended)
        task->kind->ended(task, task->failure);
    if (TD_PROFILED(task->spans))
        td_spans_end(task);
}

static void destroy(td_task *task)
{
    td_task_group *group = task->group;
    if (group) {
        DL_DELETE2(group->tasks, task, group_prev, group_next);
        if (!group->tasks)
            td_queue_wake(&group->emptied, NULL);
    }
    DL_DELETE(task->scheduler->tasks, task);
    task->scheduler->task_count--;
    task->scheduler->running = NULL;
    td_error *failure = task->failure;
    td_recording *recording = task->recording;
    task->kind->free(task);
    free(failure);
    if (TD_PROFILED(recording))
        td_recording_unref(recording);
}

/* It counts as ready meanwhile, so that nothing that it does puts it in the ready queue again. */
static void run(td_task *task, int64_t until)
{
    while (!td_task_is_over(task)) {
        if (task->blocking || task->asleep) {
            td_task_keep_deadline(task);
            task->ready = false;
            return;
        }
        if (!task->continuation)
            break;
        td_error err;
        if (TD_TAKE(task->continuation)(task->self, &err) != TD_OK)
            td_task_fail(task, &err);
        if (task->continuation && td_now() > until) {
            td_task_keep_deadline(task);
            task->ready = false;
            td_task_make_ready(task);
            return;
        }
    }
    if (!task->ended)
        end(task);
    task->ready = false;
    if (!task->waits)
        destroy(task);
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
        scheduler->served = td_task_lane(task);
        task->arrived_from = 0;
        scheduler->running = task;
        run(task, until);
        scheduler->running = NULL;
        if (first_ready(scheduler) && td_now() > until) {
            /* A timer, unlike an active event, lets the loop look at its sockets first. After a
             * continuation that kept the loop for long, they get a share of that time. */
            int64_t late = td_now() - until;
            struct timeval pause =
                td_timeval(late > LONG_OVERRUN ? TD_MIN(late / 8, LONGEST_PAUSE) : 0);
            event_base_update_cache_time(scheduler->base);
            evtimer_add(scheduler->slice, &pause);
            return;
        }
    }
    scheduler->slice_is_due = false;
}

int td_task_size_factor(const td_task *task)
{
    const td_scheduler *scheduler = task->scheduler;
    bool alone = !first_ready(scheduler) &&
                 event_base_get_num_events(scheduler->base, EVENT_BASE_COUNT_ACTIVE) == 0;
    return alone ? IDLE_SIZE_FACTOR : 1;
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
    made->profiler = td_profiler_new(made);
    *scheduler = made;
    return TD_OK;
}

void td_scheduler_free(td_scheduler *scheduler)
{
    assert(!scheduler->tasks);
    td_profiler_free(scheduler->profiler);
    td_fair_free(&scheduler->ending);
    td_fair_free(&scheduler->ready);
    event_free(scheduler->slice);
    event_free(scheduler->wakeup);
    close(scheduler->wakeup_fd);
    pthread_mutex_destroy(&scheduler->mutex);
    free(scheduler);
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
