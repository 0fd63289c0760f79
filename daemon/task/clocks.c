/* A task's timers: the deadline that ends it, and alarms that wake it. */
#include <string.h>

#include "common/clock.h"
#include "common/memory.h"
#include "daemon/task/task_parts.h"
#include "daemon/task/timer.h"

enum {
    SUBJECTS_SIZE = 1024
};

/* `list` is ", a, b, ", and a subject may be a list too. Each item goes in once, if it fits. */
static void add_subject(char list[SUBJECTS_SIZE], const char *subject)
{
    while (*subject) {
        size_t length = strcspn(subject, ","), used = strlen(list);
        TD_AUTO_FREE char *item = td_format(", %.*s, ", (int)length, subject);
        if (!strstr(list, item) && used + length + 2 < SUBJECTS_SIZE)
            memcpy(list + used, item + 2, length + 3);
        subject += length + strspn(subject + length, ", ");
    }
}

static void time_out(evutil_socket_t fd, short events, void *self)
{
    const td_task *late = self;
    /* The loop's clock is coarse. Whoever finds the task gone must find its deadline passed too. */
    if (td_now() < late->deadline) {
        struct timeval rest = td_timeval(td_time_remaining(late->deadline));
        evtimer_add(late->timer, &rest);
        return;
    }
    for (const td_wait *wait = late->waits; wait; wait = wait->next)
        late = wait->awaited ? wait->awaited : late;
    /* Another worker's timeout came a moment ago, says more, and is about to be passed on. */
    if (late->failure)
        return;
    char list[SUBJECTS_SIZE] = ", ";
    if (late->asleep && late->subject)
        add_subject(list, late->subject);
    for (const td_wait *wait = late->waits; wait; wait = wait->next) {
        if (wait->subject && (late->names_all || !list[2]))
            add_subject(list, wait->subject);
    }
    td_error err;
    if (list[2])
        td_error_set(&err, TD_TIMEOUT, "timed out waiting for %.*s", (int)strlen(list) - 4,
                     list + 2);
    else
        td_error_set(&err, TD_TIMEOUT, "timed out");
    td_task_cancel(self, &err);
}

void td_task_keep_deadline(td_task *task)
{
    if (!task->timer && task->deadline != TD_NO_DEADLINE)
        task->timer = td_timer_start(task->scheduler->base, td_time_remaining(task->deadline),
                                     time_out, task);
}

typedef struct alarm_clock {
    td_wait wait;
    struct event *timer;
} alarm_clock;

static void free_alarm(td_wait *wait)
{
    alarm_clock *clock = TD_CONTAINER(wait, alarm_clock, wait);
    event_free(clock->timer);
    free(clock);
}

static void on_alarm(evutil_socket_t fd, short events, void *self)
{
    alarm_clock *clock = self;
    td_task_wake(clock->wait.task);
    td_wait_end(&clock->wait);
    free_alarm(&clock->wait);
}

void td_task_alarm(td_task *task, uint64_t delay)
{
    alarm_clock *clock = TD_NEW(alarm_clock);
    clock->wait = (td_wait){.cancel = free_alarm, .background = true};
    clock->timer = td_timer_start(task->scheduler->base, delay, on_alarm, clock);
    td_wait_begin(&clock->wait, task);
}
