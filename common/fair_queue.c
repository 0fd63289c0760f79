#include "common/fair_queue.h"

#include <uthash.h>
#include <utlist.h>

#include "common/memory.h"

/* One client's items. */
typedef struct td_fair_lane {
    uint64_t client;
    td_fair_item *items;
    struct td_fair_lane *prev, *next;
    UT_hash_handle hh;
} td_fair_lane;

static void free_lane(td_fair_queue *queue, td_fair_lane *lane)
{
    HASH_DEL(queue->lanes, lane);
    free(lane);
}

void td_fair_add(td_fair_queue *queue, td_fair_item *item, uint64_t client)
{
    td_fair_lane *lane = NULL;
    HASH_FIND(hh, queue->lanes, &client, sizeof client, lane);
    if (!lane) {
        lane = TD_NEW(td_fair_lane);
        lane->client = client;
        HASH_ADD(hh, queue->lanes, client, sizeof client, lane);
    }
    if (!lane->items)
        DL_APPEND(queue->rotation, lane);
    DL_APPEND(lane->items, item);
    item->lane = lane;
}

void td_fair_remove(td_fair_queue *queue, td_fair_item *item)
{
    td_fair_lane *lane = TD_TAKE(item->lane);
    DL_DELETE(lane->items, item);
    if (lane->items)
        return;
    DL_DELETE(queue->rotation, lane);
    /* The last lane stays, or the table would be made anew for each lone item. */
    if (HASH_COUNT(queue->lanes) > 1)
        free_lane(queue, lane);
}

td_fair_item *td_fair_first(const td_fair_queue *queue)
{
    return queue->rotation ? queue->rotation->items : NULL;
}

void td_fair_end_turn(td_fair_queue *queue, uint64_t client)
{
    td_fair_lane *lane = queue->rotation;
    if (lane && lane->client == client) {
        DL_DELETE(queue->rotation, lane);
        DL_APPEND(queue->rotation, lane);
    }
}

void td_fair_free(td_fair_queue *queue)
{
    if (queue->lanes)
        free_lane(queue, queue->lanes);
}
