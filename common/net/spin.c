#include "common/net/spin.h"

#include <event2/event.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/memory.h"

enum {
    SPIN_TIME = 100, /* in microseconds, as is LOST_SLICE */
    MAX_PENALTY = 1024,
    /* Whoever keeps the processor for longer after a yield is not about to answer. */
    LOST_SLICE = 1000,
};

td_spin td_spin_init(void)
{
    const char *wish = getenv("TENSORD_SPIN");
    return (td_spin){.enabled = !wish || strcmp(wish, "0") != 0};
}

/* libevent does not say whether a turn ran anything, but it keeps the most that were active. */
static bool poll_once(struct event_base *base)
{
    event_base_get_max_events(base, EVENT_BASE_COUNT_ACTIVE, 1);
    bool active = event_base_get_num_events(base, EVENT_BASE_COUNT_ACTIVE) > 0;
    event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    return active || event_base_get_max_events(base, EVENT_BASE_COUNT_ACTIVE, 0) > 0;
}

static bool poll_a_while(td_spin *spin, struct event_base *base)
{
    if (poll_once(base))
        return true;
    bool found = false;
    int64_t elapsed = 0;
    for (int64_t start = td_now(); !found && elapsed < SPIN_TIME;) {
        sched_yield();
        elapsed = td_now() - start;
        found = poll_once(base);
    }
    if (elapsed > LOST_SLICE) {
        spin->skips = MAX_PENALTY;
    } else if (found) {
        spin->penalty /= 2;
    } else {
        spin->skips = spin->penalty;
        spin->penalty = TD_MIN(spin->penalty * 2 + 1, MAX_PENALTY);
    }
    return found;
}

void td_spin_turn(td_spin *spin, struct event_base *base)
{
    if (spin->skips > 0)
        spin->skips--;
    else if (spin->enabled && poll_a_while(spin, base))
        return;
    event_base_loop(base, EVLOOP_ONCE);
}

void td_spin_dispatch(struct event_base *base)
{
    td_spin spin = td_spin_init();
    do
        td_spin_turn(&spin, base);
    while (!event_base_got_break(base));
}
