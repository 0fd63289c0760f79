/* Built-in functions for a client that keeps gradients and optimizer state itself. They are called
 * as ops are, and take leaves of this worker as references. Loop thread only. */
#pragma once

#include "daemon/functions/function.h"

td_status td_leaves_take_gradients(td_invocation *invocation, td_error *err);
td_status td_leaves_set_gradients(td_invocation *invocation, td_error *err);

/* These take the lock that a step takes, so their `clear` is td_leaves_unlock(). */
td_status td_leaves_set_value(td_invocation *invocation, td_error *err);
td_status td_leaves_get_state(td_invocation *invocation, td_error *err);
td_status td_leaves_set_state(td_invocation *invocation, td_error *err);
void td_leaves_unlock(td_invocation *invocation);
