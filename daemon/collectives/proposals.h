/* The first round of a collective: the members exchange proposals, check that they agree, and
 * choose an algorithm. Loop thread only. */
#pragma once

#include "daemon/collectives/collective.h"

/* The collective's continuation: sends its proposals, awaits the others', and begins an algorithm.
 */
td_status td_proposals_exchange(void *self, td_error *err);

/* A proposal has come for a collective that is running. One that disagrees fails it. */
void td_proposals_hear(td_collective *collective, td_message *proposal);
