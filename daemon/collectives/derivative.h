/* A collective's node: in the backward pass, the members run its adjoint together. Loop thread
 * only.
 *
 * If all members share a context, a pass that reaches one of their nodes enlists the others. If
 * they do not, each member runs a pass of its own, and their nodes meet. */
#pragma once

#include "daemon/collectives/collective.h"

/* If any member's input requires grad, this gives the node, which is input 0 of any result. `input`
 * is the edge of this member's own, and `context` may be NULL. Call it from the call's `ready`. */
td_status td_collective_record(const td_collective *collective, td_context *context, td_edge input,
                               td_node **node, td_error *err);
