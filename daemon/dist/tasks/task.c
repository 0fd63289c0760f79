/* A task's life: its continuations, its waits and its end. */
#include <assert.h>
#include <string.h>
#include <utlist.h>

#include "common/clock.h"
#include "common/memory.h"
#include "daemon/dist/profile/span.h"
#include "daemon/dist/tasks/task_parts.h"

static void detach_wait(td_wait *wait)
{
    td_task *task = TD_TAKE(wait->task);
    DL_DELETE(task->waits, wait);
    task->blocking -= !wait->background;
}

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
            detach_wait(wait);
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
    free(task->failure);
    task->scheduler->running = NULL;
    td_recording *recording = task->recording;
    task->kind->free(task);
    if (TD_PROFILED(recording))
        td_recording_unref(recording);
}

/* It counts as ready meanwhile, so that nothing that it does puts it in the ready queue again. */
void td_task_run(td_task *task, int64_t until)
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
    detach_wait(wait);
    if (task->blocking == 0)
        td_task_make_ready(task);
}
