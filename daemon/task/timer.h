/* One-shot timers on the loop. */
#pragma once

#include <event2/event.h>
#include <stdlib.h>

#include "common/clock.h"

/* Calls `fire` after so many microseconds. Free it with event_free(), fired or not. Like the small
 * allocators, it aborts when the system has no memory left. */
static inline struct event *td_timer_start(struct event_base *base, uint64_t delay,
                                           event_callback_fn run_next, void *self)
{
    struct timeval duration = td_timeval(delay);
    struct event *timer = evtimer_new(base, run_next, self);
    if (!timer || evtimer_add(timer, &duration) != 0)
        abort();
    return timer;
}
