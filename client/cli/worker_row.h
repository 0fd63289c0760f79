/* A worker's status as a row, for `status` and `top`. */
#pragma once

#include "client/cli/grid.h"

/* Adds all but its name. For a worker that is down, `status` is NULL and `error` says why: its
 * fields are then null. */
void td_worker_row_add(td_grid *grid, const tensord_value *status, const char *error, bool json);

/* Its oldest kernels, without spaces: "matmul(alice,12s),sum(bob,0s)+3". NULL if none runs. */
char *td_running_text(const tensord_value *status);
