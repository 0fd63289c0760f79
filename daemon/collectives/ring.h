/* The algorithm for large tensors: chunks travel round the ring of ranks, many at a time.
 *
 * Each chunk has an owner. To be reduced, it starts at the rank after its owner, and each rank adds
 * its own part and passes it on, until it arrives at the owner. To be spread, it goes from the
 * owner to every other rank. all_reduce does both, so a member sends under twice the tensor's size
 * however many there are. A chunk is always reduced in the same order, and only once, so every
 * member gets the same bits, run after run. Partial results travel in the wider dtype that
 * td_plan_reduce() gives them. Loop thread only. */
#pragma once

#include "daemon/collectives/collective.h"

typedef struct td_ring td_ring;

/* Once all proposals have come. It leaves NULL if the collective does not use the ring. */
td_status td_ring_new(td_collective *collective, td_ring **ring, td_error *err);
void td_ring_free(td_ring *ring); /* accepts NULL */

/* Each of these two may leave work to an executor, until the task's next continuation. The first
 * makes the collective's `result`. The second takes a chunk that has come, and fills that in. */
td_status td_ring_prepare(td_ring *ring, td_error *err);
td_status td_ring_work(td_ring *ring, td_message *message, td_error *err);

/* Sends what is ready, as far as the window allows. */
td_status td_ring_send(td_ring *ring, td_error *err);

bool td_ring_is_done(const td_ring *ring);
bool td_ring_waits_for(const td_collective *collective, size_t rank);
