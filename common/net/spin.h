/* Turns of an event loop that poll for a moment before they sleep. */
#pragma once

#include "common/spin.h"

struct event_base;

/* Waits for events, and runs their callbacks. */
void td_spin_turn(td_spin *spin, struct event_base *base);

/* Takes such turns until a callback breaks the loop. */
void td_spin_dispatch(struct event_base *base);
