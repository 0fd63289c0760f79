/* A queue in which clients take turns, and each client's items keep their order. */
#pragma once

#include <stdint.h>

/* Its owner embeds it. */
typedef struct td_fair_item {
    struct td_fair_lane *lane; /* NULL unless it is queued */
    struct td_fair_item *prev, *next;
} td_fair_item;

/* Zeroed, it is empty. */
typedef struct td_fair_queue {
    struct td_fair_lane *lanes;    /* by client */
    struct td_fair_lane *rotation; /* those that have items, with the one to serve in front */
} td_fair_queue;

void td_fair_add(td_fair_queue *queue, td_fair_item *item, uint64_t client);
void td_fair_remove(td_fair_queue *queue, td_fair_item *item);

/* The oldest item of the client whose turn it is, or NULL. */
td_fair_item *td_fair_first(const td_fair_queue *queue);

/* If it is that client's turn, passes it to the next. */
void td_fair_end_turn(td_fair_queue *queue, uint64_t client);

/* It must be empty. */
void td_fair_free(td_fair_queue *queue);
