#include "client/lib/loop.h"

#include <errno.h>
#include <event2/event.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "client/lib/future.h"
#include "client/lib/in_flight.h"
#include "common/clock.h"
#include "common/file.h"

/* A thread inside tensord_future_wait() or tensord_poll(). */
typedef struct td_loop_waiter {
    tensord_client *client;
    const tensord_future *future; /* NULL for any */
    int64_t deadline;
    atomic_bool readable;
    bool served; /* the loop has run since the wait began */
    pthread_cond_t woken;
    struct td_loop_waiter *prev, *next;
} td_loop_waiter;

static void wake_loop(const tensord_client *client)
{
    int saved = errno; /* for signal handlers */
    eventfd_write(client->wakeup_fd, 1);
    errno = saved;
}

static void on_wakeup(evutil_socket_t fd, short events, void *unused)
{
    eventfd_t count = 0;
    eventfd_read(fd, &count);
}

static void on_wait_timer(evutil_socket_t fd, short events, void *unused)
{
}

static struct event_base *new_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    /* This picks poll(), which takes regular files too and needs no system call to change. */
    event_config_require_features(config, EV_FEATURE_FDS);
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
                                      EVENT_BASE_FLAG_PRECISE_TIMER);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

td_status td_loop_init(tensord_client *client, td_error *err)
{
    pthread_mutex_init(&client->mutex, NULL);
    pthread_cond_init(&client->unlocked, NULL);
    client->spin = td_spin_init();
    client->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (client->wakeup_fd >= 0)
        client->base = new_base();
    if (client->base) {
        client->wakeup_event =
            event_new(client->base, client->wakeup_fd, EV_READ | EV_PERSIST, on_wakeup, NULL);
        client->wait_timer = evtimer_new(client->base, on_wait_timer, NULL);
    }
    if (!client->wakeup_event || !client->wait_timer || event_add(client->wakeup_event, NULL) != 0)
        return td_fail(err, TD_LIMIT, "cannot make an event loop: %s", td_system_text(errno).text);
    return TD_OK;
}

void td_loop_destroy(tensord_client *client)
{
    if (client->wakeup_event)
        event_free(client->wakeup_event);
    if (client->wait_timer)
        event_free(client->wait_timer);
    if (client->base)
        event_base_free(client->base);
    if (client->wakeup_fd >= 0)
        close(client->wakeup_fd);
    pthread_cond_destroy(&client->unlocked);
    pthread_mutex_destroy(&client->mutex);
}

/* ---- The loop lock */

bool td_loop_held(const tensord_client *client)
{
    return client->holder == (uintptr_t)pthread_self();
}

/* With the mutex: makes the holder's iteration end soon. */
static void end_polling(tensord_client *client)
{
    if (client->polling && !td_loop_held(client)) {
        client->polling = false;
        wake_loop(client);
    }
}

/* With the mutex: while anyone waits, someone must run the loop. */
static void wake_next_holder(tensord_client *client)
{
    if (client->holder)
        return;
    if (client->contenders)
        pthread_cond_signal(&client->unlocked);
    else if (client->sleepers)
        pthread_cond_signal(&client->sleepers->woken);
}

void td_loop_lock(tensord_client *client)
{
    if (td_loop_held(client)) {
        client->nesting++;
        return;
    }
    pthread_mutex_lock(&client->mutex);
    client->contenders++;
    end_polling(client);
    while (client->holder)
        pthread_cond_wait(&client->unlocked, &client->mutex);
    client->contenders--;
    client->holder = (uintptr_t)pthread_self();
    pthread_mutex_unlock(&client->mutex);
}

void td_loop_unlock(tensord_client *client)
{
    if (client->nesting) {
        client->nesting--;
        return;
    }
    pthread_mutex_lock(&client->mutex);
    client->holder = 0;
    wake_next_holder(client);
    pthread_mutex_unlock(&client->mutex);
}

/* ---- The submit queue */

td_submit_queue *td_submit_begin(tensord_client *client)
{
    pthread_mutex_lock(&client->mutex);
    if (!client->closed)
        return &client->submitted;
    pthread_mutex_unlock(&client->mutex);
    return NULL;
}

void td_submit_end(tensord_client *client)
{
    end_polling(client);
    pthread_mutex_unlock(&client->mutex);
}

td_submit_queue td_submit_take(tensord_client *client)
{
    pthread_mutex_lock(&client->mutex);
    td_submit_queue queue = client->submitted;
    client->submitted = (td_submit_queue){0};
    pthread_mutex_unlock(&client->mutex);
    return queue;
}

/* ---- Waiting */

/* With the mutex. NULL stands for those who poll. */
static void wake_sleepers(const tensord_client *client, const tensord_future *future)
{
    td_loop_waiter *waiter = NULL;
    DL_FOREACH(client->sleepers, waiter) {
        if (!waiter->future || waiter->future == future)
            pthread_cond_signal(&waiter->woken);
    }
}

void td_loop_notify(tensord_client *client, const tensord_future *future)
{
    pthread_mutex_lock(&client->mutex);
    client->has_completion = true;
    wake_sleepers(client, future);
    pthread_mutex_unlock(&client->mutex);
}

void td_loop_close(tensord_client *client)
{
    pthread_mutex_lock(&client->mutex);
    client->closed = true;
    wake_sleepers(client, NULL);
    pthread_mutex_unlock(&client->mutex);
}

/* With the mutex: whether the wait has what it came for. */
static bool satisfied(const td_loop_waiter *waiter)
{
    const tensord_client *client = waiter->client;
    if (waiter->future)
        return waiter->future->stage == TD_STAGE_DONE;
    return client->has_completion || waiter->readable || client->closed;
}

static bool has_elapsed(const td_loop_waiter *waiter)
{
    return waiter->deadline != TD_NO_DEADLINE && td_now() >= waiter->deadline;
}

/* Whether the holder may sleep in the kernel. If so, others will wake it from here on. */
static bool may_block(const td_loop_waiter *waiter)
{
    tensord_client *client = waiter->client;
    pthread_mutex_lock(&client->mutex);
    const td_submit_queue *queue = &client->submitted;
    bool busy = queue->requests || queue->cancels || queue->released || client->ready ||
                client->finished || client->contenders || client->interrupted;
    bool block = !busy && !satisfied(waiter) && !has_elapsed(waiter);
    client->polling = block;
    pthread_mutex_unlock(&client->mutex);
    return block;
}

/* With the loop lock: sends what is queued, waits for the sockets once, and finishes what has
 * ended. */
static void run_once(const td_loop_waiter *waiter)
{
    tensord_client *client = waiter->client;
    td_refresh_run(client);
    td_in_flight_send(client);
    td_client_flush(client);
    bool block = may_block(waiter);
    bool timed = block && waiter->deadline != TD_NO_DEADLINE;
    if (timed) {
        struct timeval remaining = td_timeval(td_time_remaining(waiter->deadline));
        evtimer_add(client->wait_timer, &remaining);
    }
    if (block)
        td_spin_turn(&client->spin, client->base);
    else
        event_base_loop(client->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    if (timed)
        evtimer_del(client->wait_timer);
    td_in_flight_settle(client);
    td_client_flush(client); /* the cancels of those whose handles failed */
}

/* With the mutex. */
static void sleep_until_woken(td_loop_waiter *waiter)
{
    tensord_client *client = waiter->client;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&waiter->woken, &monotonic);
    pthread_condattr_destroy(&monotonic);

    DL_APPEND(client->sleepers, waiter);
    if (waiter->deadline == TD_NO_DEADLINE) {
        pthread_cond_wait(&waiter->woken, &client->mutex);
    } else {
        struct timespec until = {waiter->deadline / TD_SECOND, waiter->deadline % TD_SECOND * 1000};
        pthread_cond_timedwait(&waiter->woken, &client->mutex, &until);
    }
    DL_DELETE(client->sleepers, waiter);
    pthread_cond_destroy(&waiter->woken);
}

/* With the mutex: says whether the wait is over, and why. */
static bool is_over(const td_loop_waiter *waiter, tensord_event *event)
{
    tensord_client *client = waiter->client;
    if (waiter->future && satisfied(waiter))
        *event = TENSORD_EVENT_DONE;
    else if (atomic_exchange(&client->interrupted, false) || (client->closed && !waiter->future))
        *event = TENSORD_EVENT_INTERRUPTED;
    else if (!waiter->served)
        return false;
    else if (!waiter->future && atomic_exchange(&client->has_completion, false))
        *event = TENSORD_EVENT_DONE;
    else if (waiter->readable)
        *event = TENSORD_EVENT_READABLE;
    else if (has_elapsed(waiter))
        *event = TENSORD_EVENT_ELAPSED;
    else
        return false;
    return true;
}

static tensord_event await(td_loop_waiter *waiter, double seconds)
{
    tensord_client *client = waiter->client;
    waiter->deadline = seconds == 0 ? 0 : td_deadline_after(td_duration(seconds));
    tensord_event event = TENSORD_EVENT_DONE;

    pthread_mutex_lock(&client->mutex);
    while (!is_over(waiter, &event)) {
        if (!client->holder && !client->contenders) {
            client->holder = (uintptr_t)pthread_self();
            pthread_mutex_unlock(&client->mutex);
            run_once(waiter);
            pthread_mutex_lock(&client->mutex);
            client->holder = 0;
            client->polling = false;
        } else if (waiter->served) {
            wake_next_holder(client);
            sleep_until_woken(waiter);
        }
        waiter->served = true; /* by this thread, or by the one that has the loop lock */
    }
    wake_next_holder(client);
    pthread_mutex_unlock(&client->mutex);
    return event;
}

tensord_event tensord_future_wait(tensord_future *future, double seconds)
{
    if (tensord_future_done(future))
        return TENSORD_EVENT_DONE;
    if (td_loop_held(future->client))
        return TENSORD_EVENT_INTERRUPTED;
    return await(&(td_loop_waiter){.client = future->client, .future = future}, seconds);
}

static void on_readable(evutil_socket_t fd, short events, void *owner)
{
    td_loop_waiter *waiter = owner;
    tensord_client *client = waiter->client;
    pthread_mutex_lock(&client->mutex);
    waiter->readable = true;
    wake_sleepers(client, NULL);
    pthread_mutex_unlock(&client->mutex);
}

tensord_event tensord_poll(tensord_client *client, int fd, double seconds)
{
    if (td_loop_held(client))
        return TENSORD_EVENT_INTERRUPTED;
    td_loop_waiter waiter = {.client = td_client_ref(client)};
    struct event *watch = NULL;
    if (fd >= 0) {
        td_loop_lock(client);
        watch = event_new(client->base, fd, EV_READ, on_readable, &waiter);
        if (!watch || event_add(watch, NULL) != 0)
            waiter.readable = true; /* the caller's read will tell what is wrong */
        td_loop_unlock(client);
    }
    tensord_event event = await(&waiter, seconds);
    if (watch) {
        td_loop_lock(client);
        event_free(watch);
        td_loop_unlock(client);
    }
    td_client_unref(client);
    return event;
}

void tensord_interrupt(tensord_client *client)
{
    client->interrupted = true;
    wake_loop(client);
}
