/* Handles sorted by the workers that own them, with one request for each. Loop thread only. */
#pragma once

#include "daemon/rpc/peer_call.h"

typedef struct td_owner_batch {
    const char *worker;
    Td__Handle **handles; /* borrowed from the message that named them */
    size_t count;
    size_t capacity;
    td_peer_call call;
    /* For whoever makes the call. */
    void *owner;
    int outcome;
} td_owner_batch;

/* In order of first appearance. Zeroed, it is empty. */
typedef struct td_owner_batches {
    td_owner_batch **items;
    size_t count;
    size_t capacity;
} td_owner_batches;

/* Appends a handle to its owner's batch. An owner that is not in the cluster is an error. */
td_status td_owner_batches_add(td_owner_batches *batches, const td_rpc *rpc, Td__Handle *handle,
                               td_owner_batch **batch, td_error *err);
td_status td_owner_batches_add_all(td_owner_batches *batches, const td_rpc *rpc,
                                   Td__Handle *const *handles, size_t count, td_error *err);

/* A message in the request's context, that may point into the request and to the batch's handles.
 */
td_message *td_owner_batch_message(td_request *request, Td__Envelope__BodyCase body);
Td__Handle **td_owner_batch_handles(const td_owner_batch *batch, td_message *message);

void td_owner_batches_clear(td_owner_batches *batches);
