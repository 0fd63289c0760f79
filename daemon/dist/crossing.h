/* The autograd edges of a letter that crosses workers: a send node on one side, a recv node on the
 * other, and a message id that pairs them. Loop thread only. */
#pragma once

#include "daemon/dist/letter.h"

/* The `data` of a recv node. */
typedef struct td_recv {
    char peer[TD_WORKER_SIZE];
    char message[TD_ID_SIZE];
} td_recv;

/* If any tensor of a letter to be sent has an edge in `context`, which may be NULL, this adds a
 * send node, and marks the envelope. The context keeps the node until it closes. */
td_status td_crossing_send(td_context *context, td_letter *letter, td_error *err);

/* If a letter from `peer` is so marked, this gives its tensors edges to a new recv node. */
td_status td_crossing_receive(td_context *context, const char *peer, td_letter *letter,
                              td_error *err);

/* Borrowed. */
td_status td_send_find(const td_context *context, const char *message, td_node **node,
                       td_error *err);

/* NULL for another kind of node. */
const td_recv *td_node_recv(const td_node *node);

void td_sends_free(td_context *context);
