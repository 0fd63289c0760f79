#include "common/spin.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/memory.h"

enum {
    SPIN_TIME = 100, /* in microseconds, as is LOST_SLICE */
    MAX_PENALTY = 32,
    MAX_CAUTION = 64,
    /* Whoever keeps the processor for longer after a yield is not about to answer. */
    LOST_SLICE = 1000,
};

td_spin td_spin_init(void)
{
    const char *wish = getenv("TENSORD_SPIN");
    return (td_spin){.enabled = !wish || strcmp(wish, "0") != 0};
}

/* One lost slice may be chance. Losses that follow each other mean a busy machine, where a sleeper
 * gets the processor sooner than one who yields. */
static void stand_back(td_spin *spin, int64_t start, int64_t lost)
{
    bool again = start - spin->resumes < 4 * lost;
    spin->caution = again ? TD_MIN(spin->caution * 4 + 1, MAX_CAUTION) : 0;
    spin->resumes = start + lost + TD_MIN(lost * spin->caution, TD_SECOND);
}

bool td_spin_until(td_spin *spin, bool (*ready)(void *context), void *context)
{
    if (!spin->enabled)
        return false;
    if (spin->skips > 0) {
        spin->skips--;
        return false;
    }
    int64_t start = td_now(), elapsed = 0;
    if (start < spin->resumes)
        return false;
    if (ready(context))
        return true;
    bool found = false;
    while (!found && elapsed < SPIN_TIME) {
        sched_yield();
        elapsed = td_now() - start;
        found = ready(context);
    }
    if (elapsed > LOST_SLICE) {
        stand_back(spin, start, elapsed);
    } else if (found) {
        spin->penalty /= 2;
    } else {
        spin->skips = spin->penalty;
        spin->penalty = TD_MIN(spin->penalty * 2 + 1, MAX_PENALTY);
    }
    return found;
}
