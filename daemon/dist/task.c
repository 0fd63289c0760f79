#include "daemon/dist/task.h"

#include <assert.h>
#include <errno.h>
#include <event2/event.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "common/clock.h"
#include "common/memory.h"
#include "daemon/dist/span.h"
#include "daemon/dist/timer.h"
#include "daemon/tensor/executors.h"

enum {
    TURN = 500, /* the microseconds for which tasks may keep the loop from its sockets */
    LEEWAY = 32,
    SUBJECTS_SIZE = 1024,
};

typedef struct offload {
    td_job job;
    td_wait wait;
    td_scheduler *scheduler;
    td_task_step work;
    void (*after)(void *self);
    void *self;
    atomic_bool skipped;
    td_error *failure;
    td_span *span;
    struct offload *prev, *next;
} offload;

struct td_scheduler {
    struct event_base *base;
    td_runtime *runtime;
    const char *worker;
    td_task *tasks;
    size_t task_count;
    uint64_t next_number;
    /* Tasks that are over go first. A cancellation travels from caller to callee, and would else
     * never catch up with calls that go on making calls. */
    td_task *ending, *ready;
    td_task *running;
    td_recording *onlooker;
    bool turn_is_due;
    struct event *turn;

    /* How executors hand their work back. */
    pthread_mutex_t mutex;
    offload *finished;
    int bell;
    struct event *rung;
};

static td_error *error_copy(const td_error *err)
{
    td_error *copy = TD_NEW(td_error);
    td_error_set(copy, err->status, "%s", err->message);
    return copy;
}

/* ---- Running */

static td_task **line_of(td_task *task)
{
    return td_task_is_over(task) ? &task->scheduler->ending : &task->scheduler->ready;
}

static void leave_line(td_task *task)
{
    td_task **line = line_of(task);
    DL_DELETE2(*line, task, prev_ready, next_ready);
    task->prev_ready = NULL;
}

static void make_ready(td_task *task)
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

static void park(td_task *task)
{
    if (!task->timer && task->deadline != TD_NO_DEADLINE)
        task->timer = td_timer_start(task->scheduler->base, td_time_remaining(task->deadline),
                                     time_out, task);
}

static void detach_wait(td_wait *wait)
{
    td_task *task = TD_TAKE(wait->task);
    DL_DELETE(task->waits, wait);
    task->blocking -= !wait->background;
}

static void skip_offload(td_wait *wait);

static void end(td_task *task)
{
    task->ended = true;
    if (task->timer)
        event_free(TD_TAKE(task->timer));
    /* From the head each time, since cancelling one wait may end others. */
    for (td_wait *wait = task->waits; wait;) {
        if (wait->cancel == skip_offload) {
            skip_offload(wait);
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

/* Takes a task as far as it goes before `until`. It counts as ready meanwhile, so that nothing that
 * it does puts it in the line again. */
static void run(td_task *task, int64_t until)
{
    while (!td_task_is_over(task)) {
        if (task->blocking || task->asleep) {
            park(task);
            task->ready = false;
            return;
        }
        if (!task->step)
            break;
        td_error err;
        if (TD_TAKE(task->step)(task->self, &err) != TD_OK)
            td_task_fail(task, &err);
        if (task->step && td_now() > until) {
            park(task);
            task->ready = false;
            make_ready(task);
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
    return scheduler->ending ? scheduler->ending : scheduler->ready;
}

static void take_turn(evutil_socket_t fd, short events, void *self)
{
    td_scheduler *scheduler = self;
    int64_t until = td_now() + TURN;
    for (td_task *task = NULL; (task = first_ready(scheduler));) {
        leave_line(task);
        scheduler->running = task;
        run(task, until);
        scheduler->running = NULL;
        if (first_ready(scheduler) && td_now() > until) {
            /* A timer, unlike an active event, lets the loop look at its sockets first. */
            evtimer_add(scheduler->turn, &(struct timeval){0});
            return;
        }
    }
    scheduler->turn_is_due = false;
}

/* ---- Tasks */

void td_task_start(td_task *task, const td_task_kind *kind, td_scheduler *scheduler,
                   const char *label, int64_t deadline, td_task_step step, void *self)
{
    task->kind = kind;
    task->number = scheduler->next_number++;
    task->scheduler = scheduler;
    task->label = label;
    task->deadline = deadline;
    td_task_then(task, step, self);
    DL_APPEND(scheduler->tasks, task);
    scheduler->task_count++;
    if (TD_PROFILED(scheduler->running && scheduler->running->recording))
        td_task_inherit(task, scheduler->running);
    else if (TD_PROFILED(scheduler->onlooker))
        td_task_record(task, scheduler->onlooker);
    make_ready(task);
}

td_status td_task_then(td_task *task, td_task_step step, void *self)
{
    task->step = step;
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
    make_ready(task);
}

void td_task_relay(td_task *task, const td_error *failure)
{
    if (td_task_is_over(task))
        return;
    if (task->prev_ready) {
        leave_line(task);
        task->ready = false;
    }
    task->failure = error_copy(failure);
    make_ready(task);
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
        make_ready(task);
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

/* ---- Queues and groups */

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

/* ---- Executors */

static void skip_offload(td_wait *wait)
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
        o->failure = error_copy(&err);

    /* The bell is rung under the lock, so that the scheduler cannot be freed before that. */
    td_scheduler *scheduler = o->scheduler;
    pthread_mutex_lock(&scheduler->mutex);
    if (!scheduler->finished)
        eventfd_write(scheduler->bell, 1);
    DL_APPEND(scheduler->finished, o);
    pthread_mutex_unlock(&scheduler->mutex);
}

static void collect_offloads(evutil_socket_t bell, short events, void *self)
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
    o->wait.cancel = skip_offload;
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

int td_task_leeway(const td_task *task)
{
    const td_scheduler *scheduler = task->scheduler;
    bool alone = !first_ready(scheduler) &&
                 event_base_get_num_events(scheduler->base, EVENT_BASE_COUNT_ACTIVE) == 0;
    return alone ? LEEWAY : 1;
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

/* ---- The scheduler */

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
        .rung = event_new(base, bell, EV_READ | EV_PERSIST, collect_offloads, made),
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
