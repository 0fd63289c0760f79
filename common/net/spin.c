#include "common/net/spin.h"

#include <event2/event.h>

/* libevent does not say whether a turn ran anything, but it keeps the most that were active. */
static bool poll_once(void *base)
{
    event_base_get_max_events(base, EVENT_BASE_COUNT_ACTIVE, 1);
    bool active = event_base_get_num_events(base, EVENT_BASE_COUNT_ACTIVE) > 0;
    event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    return active || event_base_get_max_events(base, EVENT_BASE_COUNT_ACTIVE, 0) > 0;
}

void td_spin_turn(td_spin *spin, struct event_base *base)
{
    if (!td_spin_until(spin, poll_once, base))
        event_base_loop(base, EVLOOP_ONCE);
}

void td_spin_dispatch(struct event_base *base)
{
    td_spin spin = td_spin_init();
    do
        td_spin_turn(&spin, base);
    while (!event_base_got_break(base));
}
