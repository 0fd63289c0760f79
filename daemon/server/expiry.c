#include "daemon/server/expiry.h"

#include <uthash.h>
#include <utlist.h>

#include "daemon/server/serving.h"
#include "daemon/task/timer.h"

/* Seconds. Timers do not follow a clock that is set, or a host that sleeps. */
#define LONGEST_SLEEP 60

typedef struct term {
    char key[TD_WORKER_SIZE + 1]; /* the role, then the name */
    time_t not_after;
    UT_hash_handle hh;
} term;

struct td_expiry {
    term *terms;
    struct event *timer; /* NULL without terms */
};

static term *find(td_expiry *expiry, const td_identity *caller)
{
    term wanted = {0}, *found = NULL;
    snprintf(wanted.key, sizeof wanted.key, "%c%s", '0' + (int)caller->role, caller->name);
    HASH_FIND_STR(expiry->terms, wanted.key, found);
    if (!found) {
        found = TD_NEW(term);
        *found = wanted;
        HASH_ADD_STR(expiry->terms, key, found);
    }
    return found;
}

static void disconnect_expired(td_server *server, time_t now)
{
    td_connection *connection = NULL, *following = NULL;
    DL_FOREACH_SAFE(server->open, connection, following) {
        const td_identity *caller = &connection->caller.identity;
        time_t not_after = find(server->expiry, caller)->not_after;
        if (now <= not_after)
            continue;
        td_error reason;
        td_error_set(&reason, TD_DENIED, "the certificate of '%s' expired on %s", caller->name,
                     td_date_text(not_after).text);
        td_connection_expel(connection, &reason);
    }
}

static void look(evutil_socket_t fd, short events, void *self)
{
    td_server *server = self;
    td_expiry *expiry = server->expiry;
    time_t now = time(NULL), next = now + LONGEST_SLEEP;
    disconnect_expired(server, now);
    term *t = NULL, *following = NULL;
    HASH_ITER(hh, expiry->terms, t, following) {
        if (now <= t->not_after) {
            next = TD_MIN(next, t->not_after + 1);
        } else {
            HASH_DEL(expiry->terms, t);
            free(t);
        }
    }
    event_free(TD_TAKE(expiry->timer));
    if (expiry->terms)
        expiry->timer = td_timer_start(server->worker->store->base,
                                       (uint64_t)(next - now) * TD_SECOND, look, server);
}

void td_expiry_note(td_server *server, const td_identity *caller, time_t not_after)
{
    if (!server->expiry)
        server->expiry = TD_NEW(td_expiry);
    td_expiry *expiry = server->expiry;
    term *known = find(expiry, caller);
    bool is_urgent = !known->not_after && not_after - time(NULL) <= LONGEST_SLEEP;
    known->not_after = TD_MAX(known->not_after, not_after);
    if (is_urgent && expiry->timer)
        event_free(TD_TAKE(expiry->timer));
    if (!expiry->timer)
        expiry->timer = td_timer_start(server->worker->store->base,
                                       is_urgent ? 0 : LONGEST_SLEEP * TD_SECOND, look, server);
}

void td_expiry_free(td_expiry *expiry)
{
    if (!expiry)
        return;
    term *t = expiry->terms;
    HASH_CLEAR(hh, expiry->terms);
    while (t) {
        term *following = t->hh.next;
        free(t);
        t = following;
    }
    if (expiry->timer)
        event_free(expiry->timer);
    free(expiry);
}
