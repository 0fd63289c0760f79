/* Finds the contexts that nobody uses. Loop thread only.
 *
 * A home sees only its own part of the work, so it asks the members before it closes one. A member
 * asks the home in turn, since the word that a context has closed may have been lost on its way. */
#pragma once

#include "daemon/rpc/rpc.h"
#include "daemon/store/context.h"

/* The worker has a context. */
void td_idle_watch_start(td_rpc *rpc);

/* Microseconds since this worker's last work in it. */
uint64_t td_context_idle_time(const td_context *context);
