/* Finds the contexts that nobody uses. Loop thread only.
 *
 * A home sees only its own part of the work, so it asks the members before it closes one. A member
 * asks the home in turn, since the word that a context has closed may have been lost on its way. */
#pragma once

#include "daemon/dist/context.h"

td_idle_watch *td_idle_watch_new(td_worker *worker);
void td_idle_watch_free(td_idle_watch *watch);

/* The worker has a context. */
void td_idle_watch_start(td_idle_watch *watch);

/* Microseconds since this worker's last work in it. */
uint64_t td_context_idle_time(const td_context *context);

/* Fails with TD_LIMIT if that context is among the last that were closed for being idle. */
td_status td_idle_check(const td_idle_watch *watch, const char *id, td_error *err);
