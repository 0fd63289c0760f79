/* Built-in functions for a client whose own graph has a call as one node. Each such call has a
 * context to itself, and keeps its results as one packed value. Loop thread only. */
#pragma once

#include "daemon/functions/function.h"

td_status td_packed_call(td_invocation *invocation, td_error *err);
void td_packed_call_clear(td_invocation *invocation);

td_status td_packed_history(td_invocation *invocation, td_error *err);

td_status td_packed_backward(td_invocation *invocation, td_error *err);
void td_packed_backward_clear(td_invocation *invocation);
