/* Polling for a moment before a thread sleeps.
 *
 * Waking a sleeping processor takes longer than a small call does. But polling only pays while the
 * next event comes soon, and it yields to whoever else wants the processor. So after each time that
 * it has not paid, more waits go without it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct td_spin {
    bool enabled;
    unsigned penalty; /* the waits that the next failure costs */
    unsigned skips;   /* that are left of the last penalty */
    unsigned caution; /* how many times as long as a lost slice it then stops for */
    int64_t resumes;
} td_spin;

/* It is enabled unless TENSORD_SPIN is 0. */
td_spin td_spin_init(void);

/* Whether `ready` came true. If not, the caller should sleep; `ready` may not have been asked. */
bool td_spin_until(td_spin *spin, bool (*ready)(void *context), void *context);
