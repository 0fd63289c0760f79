/* Wait queues, and groups of tasks that are cancelled together. */
#include <utlist.h>

#include "common/memory.h"
#include "daemon/task/span.h"
#include "daemon/task/task.h"

typedef struct td_queue_place {
    td_wait wait;
    td_queue *queue;
    struct td_queue_place *prev, *next;
} place;

static void leave_queue(td_wait *wait)
{
    place *left = TD_CONTAINER(wait, place, wait);
    DL_DELETE(left->queue->places, left);
    free(left);
}

void td_queue_wait(td_queue *queue, td_task *task, const char *subject)
{
    place *taken = TD_NEW(place);
    *taken = (place){.wait = {.cancel = leave_queue, .subject = subject}, .queue = queue};
    DL_APPEND(queue->places, taken);
    td_wait_begin(&taken->wait, task);
    if (TD_PROFILED(task->recording) && subject)
        td_span_describe(td_span_begin(task, taken, TD_QUEUE_CATEGORY, "for other work"), subject);
}

void td_queue_wake(td_queue *queue, const td_error *failure)
{
    place *places = TD_TAKE(queue->places), *woken = NULL, *following = NULL;
    DL_FOREACH_SAFE(places, woken, following) {
        if (failure)
            td_task_relay(woken->wait.task, failure);
        td_span_end(woken->wait.task, woken);
        td_wait_end(&woken->wait);
        free(woken);
    }
}

void td_task_group_add(td_task_group *group, td_task *task)
{
    task->group = group;
    DL_APPEND2(group->tasks, task, group_prev, group_next);
}

void td_task_group_cancel(td_task_group *group, const td_error *cause)
{
    td_task *task = NULL;
    DL_FOREACH2(group->tasks, task, group_next)
        td_task_cancel(task, cause);
}
