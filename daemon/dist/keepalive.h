/* Signs of life from inside work that keeps the loop for long, such as freeing millions of nodes.
 * Peers would else take the worker for dead. A loop that hangs sends none. Loop thread only. */
#pragma once

#include "daemon/dist/worker.h"

/* Call it every few milliseconds of such work. Once the loop has been kept for a second, it sends a
 * pong on every connection. It runs no callback, so it is safe anywhere. */
void td_keepalive(td_worker *worker);

void td_keepalive_init(td_worker *worker);
void td_keepalive_clear(td_worker *worker); /* td_keepalive() then does nothing */
