#include "common/spin.h"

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

bool td_spin_until(td_spin *spin, bool (*ready)(void *context), void *context)
{
    if (!spin->enabled)
        return false;
    if (spin->skips > 0) {
        spin->skips--;
        return false;
    }
    if (ready(context))
        return true;
    bool found = false;
    int64_t elapsed = 0;
    for (int64_t start = td_now(); !found && elapsed < SPIN_TIME;) {
        sched_yield();
        elapsed = td_now() - start;
        found = ready(context);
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
