/* The algorithm of one round: what a member needs from another comes with that one's proposal. It
 * serves small tensors, and gather, scatter and all_to_all of any size, where no byte could be
 * saved. */
#pragma once

#include "daemon/collectives/algorithm.h"

/* Once every member's part has come: makes the result from them, and concludes. Parts are reduced
 * in order of rank, so every member gets the same bits. */
td_status td_direct_combine(td_collective *collective, td_error *err);
