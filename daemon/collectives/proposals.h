/* The proposals of a collective: writing and sending this member's, and checking those of the
 * others. Loop thread only. */
#pragma once

#include "daemon/collectives/collective.h"

enum {
    /* A larger part is acknowledged as it arrives, and is not combined on the loop. */
    TD_SMALL_PART_BYTES = 128 << 10
};

/* Sends every other member its proposal, in the background, and hears this member's own. */
td_status td_proposals_send(td_collective *collective, td_error *err);
