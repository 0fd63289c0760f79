/* Queues of requests that wait for each other, in order of arrival, under any key. Loop thread
 * only. */
#pragma once

#include "daemon/server/worker.h"

/* A request object embeds it, zeroed. */
typedef struct td_waiter td_waiter;
struct td_waiter {
    td_request *request;
    struct td_wait_queue *queue; /* NULL unless it is in one */
    td_waiter *prev, *next;
};

void td_wait_queue_join(td_waiter *waiter, td_request *request, const char *key);
void td_wait_queue_leave(td_waiter *waiter); /* does nothing unless it is in one */

/* The first on that request's worker, or NULL. The rest follow by `next`. */
td_waiter *td_wait_queue_first(const td_request *request, const char *key);
