/* Turns of an event loop that poll for a moment before they sleep.
 *
 * Waking a sleeping processor takes longer than a small call does. But polling only pays while the
 * next event comes soon, and it yields to whoever else wants the processor. So after each time that
 * it has not paid, more turns go without it. */
#pragma once

#include <stdbool.h>

struct event_base;

typedef struct td_spin {
    bool enabled;
    unsigned penalty; /* the turns that the next failure costs */
    unsigned skips;   /* that are left of the last penalty */
} td_spin;

/* It is enabled unless TENSORD_SPIN is 0. */
td_spin td_spin_init(void);

/* Waits for events, and runs their callbacks. */
void td_spin_turn(td_spin *spin, struct event_base *base);

/* Takes such turns until a callback breaks the loop. */
void td_spin_dispatch(struct event_base *base);
