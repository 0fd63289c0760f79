#include "daemon/server/handlers/support/wait_queue.h"

#include <uthash.h>
#include <utlist.h>

typedef struct td_wait_queue {
    td_waiter *waiters;
    UT_hash_handle hh;
    char key[];
} td_wait_queue;

static td_wait_queue *find(const td_request *request, const char *key)
{
    td_wait_queue *queue = NULL;
    HASH_FIND_STR(td_worker_of(request)->wait_queues, key, queue);
    return queue;
}

void td_wait_queue_join(td_waiter *waiter, td_request *request, const char *key)
{
    td_wait_queue *queue = find(request, key);
    if (!queue) {
        size_t length = strlen(key);
        queue = td_allocate(1, sizeof(td_wait_queue) + length + 1);
        memcpy(queue->key, key, length + 1);
        HASH_ADD_KEYPTR(hh, td_worker_of(request)->wait_queues, queue->key, length, queue);
    }
    waiter->request = request;
    waiter->queue = queue;
    DL_APPEND(queue->waiters, waiter);
}

void td_wait_queue_leave(td_waiter *waiter)
{
    td_wait_queue *queue = TD_TAKE(waiter->queue);
    if (!queue)
        return;
    DL_DELETE(queue->waiters, waiter);
    if (!queue->waiters) {
        HASH_DEL(td_worker_of(waiter->request)->wait_queues, queue);
        free(queue);
    }
}

td_waiter *td_wait_queue_first(const td_request *request, const char *key)
{
    const td_wait_queue *queue = find(request, key);
    return queue ? queue->waiters : NULL;
}
