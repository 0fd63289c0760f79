#include "daemon/server/expiry.h"

#include <stdio.h>
#include <uthash.h>

#include "common/memory.h"
#include "daemon/task/timer.h"

/* Seconds. Timers do not follow a clock that is set, or a host that sleeps. */
#define LONGEST_SLEEP 60

typedef struct term {
    char key[TD_WORKER_SIZE + 1]; /* the role, then the name */
    time_t not_after;
    UT_hash_handle hh;
} term;

struct td_expiry {
    struct event_base *base;
    void (*check)(void *self, time_t now);
    void *self;
    term *terms;
    struct event *timer; /* NULL without terms */
};

td_expiry *td_expiry_new(struct event_base *base, void (*check)(void *self, time_t now), void *self)
{
    td_expiry *expiry = TD_NEW(td_expiry);
    *expiry = (td_expiry){base, check, self};
    return expiry;
}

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

time_t td_expiry_of(td_expiry *expiry, const td_identity *caller)
{
    return find(expiry, caller)->not_after;
}

static void look(evutil_socket_t fd, short events, void *self)
{
    td_expiry *expiry = self;
    time_t now = time(NULL), next = now + LONGEST_SLEEP;
    expiry->check(expiry->self, now);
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
        expiry->timer =
            td_timer_start(expiry->base, (uint64_t)(next - now) * TD_SECOND, look, expiry);
}

void td_expiry_note(td_expiry *expiry, const td_identity *caller, time_t not_after)
{
    term *known = find(expiry, caller);
    bool is_urgent = !known->not_after && not_after - time(NULL) <= LONGEST_SLEEP;
    known->not_after = TD_MAX(known->not_after, not_after);
    if (is_urgent && expiry->timer)
        event_free(TD_TAKE(expiry->timer));
    if (!expiry->timer)
        expiry->timer =
            td_timer_start(expiry->base, is_urgent ? 0 : LONGEST_SLEEP * TD_SECOND, look, expiry);
}

void td_expiry_free(td_expiry *expiry)
{
    if (!expiry)
        return;
    TD_HASH_DRAIN(t, expiry->terms)
        free(t);
    if (expiry->timer)
        event_free(expiry->timer);
    free(expiry);
}
