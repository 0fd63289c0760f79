#include "daemon/functions/python/awaiting.h"

#include <utlist.h>

#include "common/clock.h"
#include "daemon/functions/python/pool.h"

static void cancel(td_wait *wait)
{
    td_awaiting *call = TD_CONTAINER(wait, td_awaiting, wait);
    DL_DELETE(call->child->awaiting, call);
    td_python_pool_forget(call->child, call->number);
}

void td_awaiting_begin(td_awaiting *call, td_child *child, const td_instance *instance,
                       td_task *task)
{
    *call = (td_awaiting){
        .number = ++child->python->serial,
        .child = child,
        .generation = child->generation,
        .instance = instance,
        .deadline = td_deadline_after(child->python->settings->max_time),
        .wait = {cancel, "the Python function", .background = true},
    };
    DL_APPEND(child->awaiting, call);
    td_wait_begin(&call->wait, task);
}

void td_awaiting_end(td_awaiting *call)
{
    td_wait_end(&call->wait);
    DL_DELETE(call->child->awaiting, call);
}

void td_awaiting_sleep(td_awaiting *call)
{
    call->has_awaited = true;
    call->asleep = !call->woken;
    call->woken = false;
    if (call->asleep)
        td_task_sleep(call->wait.task);
}

/* The news may come before the task has seen the answer that went before it. */
static void wake(td_awaiting *call)
{
    if (call->asleep)
        td_task_wake(call->wait.task);
    else
        call->woken = true;
    call->asleep = false;
}

void td_awaiting_wake(td_child *child, uint64_t number)
{
    td_awaiting *call = NULL;
    DL_SEARCH_SCALAR(child->awaiting, call, number, number);
    if (call)
        wake(call);
}

void td_awaiting_fail(td_child *child, const td_instance *instance, const td_error *cause)
{
    for (td_awaiting *call = child->awaiting; call; call = call->next) {
        if (instance && call->instance != instance)
            continue;
        /* One in its first turn may have finished. If not, its next turn finds the cause. */
        if (call->has_awaited)
            td_task_fail(call->wait.task, cause);
        else
            wake(call);
    }
}

void td_awaiting_watch(td_child *child)
{
    int64_t now = td_now();
    for (td_awaiting *call = child->awaiting; call && call->deadline <= now; call = call->next) {
        td_error cause;
        td_child_overtime(child, &cause);
        if (call->has_awaited)
            td_task_fail(call->wait.task, &cause);
    }
}
