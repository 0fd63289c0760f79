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
    TURN = 500, /* the microseconds for which tasks may keep the loop from its sockets */
    LEEWAY = 32,
};

static td_task **line_of(td_task *task)
{
    return td_task_is_over(task) ? &task->scheduler->ending : &task->scheduler->ready;
}

void td_task_leave_line(td_task *task)
{
    td_task **line = line_of(task);
    DL_DELETE2(*line, task, prev_ready, next_ready);
    task->prev_ready = NULL;
}

void td_task_make_ready(td_task *task)
{
    td_scheduler *scheduler = task->scheduler;
    if (task->ready)
        return;
    task->ready = true;
    td_task **line = line_of(task);
    DL_APPEND2(*line, task, prev_ready, next_ready);
    if (!scheduler->turn_is_due) {
        scheduler->turn_is_due = true;
        event_active(scheduler->turn, EV_TIMEOUT, 0);
    }
}

static td_task *first_ready(const td_scheduler *scheduler)
{
    return scheduler->ending ? scheduler->ending : scheduler->ready;
}

static void take_turn(evutil_socket_t fd, short events, void *self)
{
    td_scheduler *scheduler = self;
    int64_t until = td_now() + TURN;
    for (td_task *task = NULL; (task = first_ready(scheduler));) {
        td_task_leave_line(task);
        scheduler->running = task;
        td_task_run(task, until);
        scheduler->running = NULL;
        if (first_ready(scheduler) && td_now() > until) {
            /* A timer, unlike an active event, lets the loop look at its sockets first. */
            evtimer_add(scheduler->turn, &(struct timeval){0});
            return;
        }
    }
    scheduler->turn_is_due = false;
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
    int bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (bell < 0)
        return td_fail(err, TD_FAILED, "cannot make an eventfd: %s", strerror(errno));
    td_scheduler *made = TD_NEW(td_scheduler);
    *made = (td_scheduler){
        .base = base,
        .runtime = runtime,
        .worker = worker,
        .turn = evtimer_new(base, take_turn, made),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .bell = bell,
        .rung = event_new(base, bell, EV_READ | EV_PERSIST, td_offloads_collect, made),
    };
    if (!made->turn || !made->rung || event_add(made->rung, NULL) != 0)
        abort();
    *scheduler = made;
    return TD_OK;
}

void td_scheduler_free(td_scheduler *scheduler)
{
    assert(!scheduler->tasks);
    event_free(scheduler->turn);
    event_free(scheduler->rung);
    close(scheduler->bell);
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
    scheduler->onlooker = recording;
    for (td_task *task = scheduler->tasks; task && recording; task = task->next) {
        if (!task->recording)
            td_task_record(task, recording);
    }
}
