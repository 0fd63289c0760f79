/* Changing a running worker's list of workers. Loop thread only.
 *
 * Work in flight borrows the cluster's names and the worker's links, so both last as long as the
 * worker does, also for one that has left the list. Counts, indices and addresses do not. */
#pragma once

#include "daemon/rpc/rpc.h"

/* Gives `cluster`, which is the worker's own, the contents of `fresh`, which it takes and which
 * must list this worker. Calls to workers that are no longer listed fail. A new address counts
 * from the next time that it is dialled. */
void td_membership_replace(td_rpc *rpc, td_cluster *cluster, td_cluster *fresh);

/* Whether a worker was on the list, and is not now. */
bool td_membership_was_removed(const td_rpc *rpc, const char *name);

/* What to tell those who wait on such a worker. */
void td_membership_explain(const td_rpc *rpc, const char *name, td_error *reason);

void td_membership_free(td_rpc *rpc);
