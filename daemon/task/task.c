/* Starting, waking and failing a task, and its waits. scheduler.c runs it. */
#include <assert.h>
#include <string.h>
#include <utlist.h>

#include "common/memory.h"
#include "daemon/task/task_parts.h"

void td_wait_detach(td_wait *wait)
{
    td_task *task = TD_TAKE(wait->task);
    DL_DELETE(task->waits, wait);
    task->blocking -= !wait->background;
}

static td_fair_queue *queue_of(td_task *task)
{
    return td_task_is_over(task) ? &task->scheduler->ending : &task->scheduler->ready;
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
    td_fair_add(queue_of(task), &task->queued, td_task_is_over(task) ? 0 : td_task_lane(task));
    if (!scheduler->slice_is_due) {
        scheduler->slice_is_due = true;
        event_active(scheduler->slice, EV_TIMEOUT, 0);
    }
}

void td_task_start(td_task *task, const td_task_kind *kind, td_scheduler *scheduler,
                   const char *label, int64_t deadline, td_continuation continuation, void *self)
{
    task->kind = kind;
    task->number = scheduler->next_number++;
    task->scheduler = scheduler;
    task->label = label;
    task->deadline = deadline;
    if (!task->origin.id && scheduler->running)
        task->origin = scheduler->running->origin;
    td_task_then(task, continuation, self);
    DL_APPEND(scheduler->tasks, task);
    scheduler->task_count++;
    if (TD_PROFILED(scheduler->running && scheduler->running->recording))
        td_task_inherit(task, scheduler->running);
    else if (TD_PROFILED(scheduler->fallback))
        td_task_record(task, scheduler->fallback);
    td_task_make_ready(task);
}

td_status td_task_then(td_task *task, td_continuation continuation, void *self)
{
    task->continuation = continuation;
    task->self = self;
    return TD_OK;
}

void td_task_sleep(td_task *task)
{
    task->asleep = true;
}

void td_task_wake(td_task *task)
{
    task->asleep = false;
    td_task_make_ready(task);
}

void td_task_relay(td_task *task, const td_error *failure)
{
    if (td_task_is_over(task))
        return;
    if (task->queued.lane) {
        td_task_dequeue(task);
        task->ready = false;
    }
    task->failure = td_error_copy(failure);
    td_task_make_ready(task);
}

void td_task_fail(td_task *task, const td_error *cause)
{
    if (td_task_is_over(task))
        return;
    td_task_relay(task, cause);
    /* An op's own messages start with its name. */
    size_t length = strlen(task->label);
    if (strncmp(cause->message, task->label, length) != 0 || cause->message[length] != ':')
        td_error_prefix(task->failure, "%s", task->label);
    td_error_prefix(task->failure, "%s", task->scheduler->worker);
}

void td_task_cancel(td_task *task, const td_error *cause)
{
    if (!task->committed)
        td_task_fail(task, cause);
}

void td_wait_begin(td_wait *wait, td_task *task)
{
    assert(wait->cancel && !wait->task && !task->ended);
    wait->task = task;
    DL_APPEND(task->waits, wait);
    task->blocking += !wait->background;
}

void td_wait_end(td_wait *wait)
{
    td_task *task = wait->task;
    if (!task)
        return;
    td_wait_detach(wait);
    if (task->blocking == 0)
        td_task_make_ready(task);
}
