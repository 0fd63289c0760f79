/* Runs a node's hooks, and its checks for anomalies. Loop thread only.
 *
 * The order is PyTorch's: tensor hooks, retained gradients, pre-hooks, the node, post-hooks. The
 * pass runs no other node meanwhile. */
#pragma once

#include "daemon/backward/backward.h"

/* Continuations of the pass's task: does all that must come before the visit is started or
 * computed, and goes on with `then`, which gets the pass. */
td_status td_hook_runner_begin(td_backward *backward, td_visit *visit, td_continuation then,
                               td_error *err);

/* Once the pass's task has ended. Accepts NULL. */
void td_hook_runner_free(struct td_hook_runner *runner);
