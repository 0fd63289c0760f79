/* Built-in functions for a client that keeps gradients and optimizer state itself. They are called
 * as ops are, and take leaves of this worker as references. Loop thread only. */
#pragma once

#include "daemon/functions/function.h"

/* With one reference, or NULL if none has that name. */
td_function *td_leaf_function_new(const char *name);
