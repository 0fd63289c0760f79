/* The functions that every worker has. They are called as ops are, but take or give what no op
 * does. Loop thread only. */
#pragma once

#include "daemon/functions/function.h"

/* With one reference, or NULL if none has that name. */
td_function *td_builtin_function_new(const char *name);
