/* A worker that is to stop refuses new work, and finishes what has begun. Loop thread only.
 *
 * An open context counts as begun: its forward pass, backward pass and step are separate requests,
 * and to stop between them would step the parameters of some workers but not of others. */
#pragma once

#include "daemon/server/server.h"

/* Breaks the loop once nothing is left to finish, or after stop-timeout. */
td_drain *td_drain_start(td_server *server);
void td_drain_free(td_drain *drain);

/* Whether a request that arrives now belongs to work that has begun. */
bool td_drain_admits(const td_drain *drain, const td_handler *handler, const Td__Envelope *envelope,
                     td_role caller);
