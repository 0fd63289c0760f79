/* Built-in functions for a list or a map that a function returned. Loop thread only. */
#pragma once

#include "daemon/functions/function.h"

/* `getitem VALUE KEY`: one item, with its edges. Of a tensor it gives a row, so that a caller need
 * not wait to learn what a reference holds. */
td_status td_getitem_start(td_invocation *invocation, td_error *err);
void td_getitem_clear(td_invocation *invocation);

/* `keys VALUE`: a list of a map's keys, or of a list's indices. */
td_status td_keys_start(td_invocation *invocation, td_error *err);
