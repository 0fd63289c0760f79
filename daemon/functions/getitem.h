/* `getitem VALUE KEY`: one item of a list or a map that a function returned, with its edges. It is
 * called as an op is, but is a function, since no op takes such values. Loop thread only. */
#pragma once

#include "daemon/functions/function.h"

/* With one reference. */
td_function *td_getitem_new(void);
