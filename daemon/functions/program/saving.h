/* Deployed models in a checkpoint. Their weights are saved as the references that they are, so this
 * is the rest: the program, the mode and the seed. Loop thread only. */
#pragma once

#include "daemon/functions/function.h"

/* A list, with a map for each model. */
td_value td_deployments_describe(const td_functions *functions);

/* Whether such a list, from a file, can be restored. It may be NULL here and below. */
td_status td_deployments_check(const td_functions *functions, const td_value *saved, td_error *err);

/* Takes out the functions of all deployed models, and leaves their weights. */
void td_deployments_clear(td_functions *functions);

td_status td_deployments_restore(td_functions *functions, const td_value *saved, td_error *err);
