#include "common/net/dialer.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/event_struct.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/file.h"
#include "common/memory.h"
#include "common/net/address.h"

/* getaddrinfo() cannot be interrupted, so its thread may outlive the dialer. They share this. */
typedef struct lookup {
    atomic_int holders;
    atomic_bool finished; /* publishes `list` and `error` */
    int wakeup;
    char address[TD_ADDRESS_SIZE];
    struct addrinfo *list;
    td_error error; /* when there is no list */
} lookup;

struct td_dialer {
    struct event_base *base;
    struct event event;
    td_dialed dialed;
    void *owner;
    lookup *lookup;
    const struct addrinfo *next;
    int fd;
    int cause; /* why the last attempt failed */
};

static void lookup_release(lookup *shared)
{
    if (atomic_fetch_sub(&shared->holders, 1) > 1)
        return;
    if (shared->list)
        freeaddrinfo(shared->list);
    if (shared->wakeup >= 0)
        close(shared->wakeup);
    free(shared);
}

static void *lookup_run(void *argument)
{
    lookup *shared = argument;
    td_address_resolve(shared->address, true, &shared->list, &shared->error);
    atomic_store(&shared->finished, true);
    eventfd_write(shared->wakeup, 1);
    lookup_release(shared);
    return NULL;
}

/* Returns 0 or an errno. */
static int lookup_start(lookup *shared)
{
    shared->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (shared->wakeup < 0)
        return errno;
    /* The thread must not take signals that are meant for the program. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    atomic_store(&shared->holders, 2);
    int cause = pthread_create(&thread, NULL, lookup_run, shared);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        atomic_store(&shared->holders, 1);
    else
        pthread_detach(thread);
    return cause;
}

static void on_failed(evutil_socket_t fd, short what, void *argument)
{
    td_dialer *dialer = argument;
    td_error failure = dialer->lookup->error;
    if (dialer->lookup->list)
        td_error_set(&failure, TD_UNREACHABLE, "cannot connect to %s: %s", dialer->lookup->address,
                     td_system_text(dialer->cause).text);
    dialer->dialed(dialer->owner, -1, &failure);
}

static void on_connected(evutil_socket_t fd, short what, void *argument);

static void try_next(td_dialer *dialer)
{
    while (dialer->next) {
        const struct addrinfo *place = dialer->next;
        dialer->next = place->ai_next;
        int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd >= 0 &&
            (connect(fd, place->ai_addr, place->ai_addrlen) == 0 || errno == EINPROGRESS)) {
            /* An address that swallows packets must leave time for the others. */
            static const struct timeval patience = {.tv_sec = 2};
            dialer->fd = fd;
            event_assign(&dialer->event, dialer->base, fd, EV_WRITE, on_connected, dialer);
            event_add(&dialer->event, dialer->next ? &patience : NULL);
            return;
        }
        dialer->cause = errno;
        if (fd >= 0)
            close(fd);
    }
    event_assign(&dialer->event, dialer->base, -1, 0, on_failed, dialer);
    event_active(&dialer->event, EV_TIMEOUT, 0);
}

static void on_connected(evutil_socket_t fd, short what, void *argument)
{
    td_dialer *dialer = argument;
    dialer->fd = -1;
    dialer->cause = ETIMEDOUT;
    if (what & EV_WRITE)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &dialer->cause, &(socklen_t){sizeof dialer->cause});
    if (dialer->cause == 0) {
        dialer->dialed(dialer->owner, fd, NULL);
        return;
    }
    close(fd);
    try_next(dialer);
}

static void on_resolved(evutil_socket_t fd, short what, void *argument)
{
    td_dialer *dialer = argument;
    dialer->next = atomic_load(&dialer->lookup->finished) ? dialer->lookup->list : NULL;
    try_next(dialer);
}

td_dialer *td_dialer_new(struct event_base *base, const char *address, td_dialed dialed,
                         void *owner)
{
    lookup *shared = TD_NEW(lookup);
    atomic_init(&shared->holders, 1);
    shared->wakeup = -1;
    snprintf(shared->address, sizeof shared->address, "%s", address);
    td_dialer *dialer = TD_NEW(td_dialer);
    *dialer =
        (td_dialer){.base = base, .dialed = dialed, .owner = owner, .lookup = shared, .fd = -1};

    if (td_address_resolve(address, false, &shared->list, &shared->error) == TD_OK &&
        !shared->list) {
        int cause = lookup_start(shared);
        if (cause == 0) {
            event_assign(&dialer->event, base, shared->wakeup, EV_READ, on_resolved, dialer);
            event_add(&dialer->event, NULL);
            return dialer;
        }
        td_error_set(&shared->error, TD_UNREACHABLE, "cannot resolve %s: %s", address,
                     td_system_text(cause).text);
    }
    dialer->next = shared->list;
    try_next(dialer);
    return dialer;
}

void td_dialer_free(td_dialer *dialer)
{
    if (!dialer)
        return;
    event_del(&dialer->event);
    if (dialer->fd >= 0)
        close(dialer->fd);
    lookup_release(dialer->lookup);
    free(dialer);
}
