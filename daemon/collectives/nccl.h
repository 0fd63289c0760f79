/* Collectives through NCCL. Loop thread only.
 *
 * NCCL hangs unless all members make their calls in the same order, and may hang if a GPU works for
 * two communicators at once. So a worker gives one collective at a time its ticket. The members
 * take their tickets in the order of their names, by passing a message along, so no two collectives
 * can each hold a ticket that the other waits for. The message also finds out whether they all
 * still have the same communicator. The last member then tells all to start, with that one's id or
 * a new one.
 *
 * A member keeps its ticket until all have answered its proposals. If it fails meanwhile, it drops
 * the communicator, whose members may be out of step. Nor does it succeed before those answers:
 * another member's abort can let its kernel end with wrong values. */
#pragma once

#include "daemon/collectives/collective.h"

typedef struct td_nccl_run td_nccl_run;

/* Fills in a proposal's `gpus` and `wants_nccl`. */
void td_nccl_proposal(const td_collective *collective, Td__Offer *proposal);

/* Once all proposals have come. Every member comes to the same verdict. If that is for NCCL, this
 * makes the collective's `nccl`, and names the task's next continuation. */
td_status td_nccl_start(td_collective *collective, td_error *err);

void td_nccl_cancel(td_nccl_run *run);   /* accepts NULL */
void td_nccl_run_free(td_nccl_run *run); /* accepts NULL */
