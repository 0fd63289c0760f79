/* Applies an op for a task: on the loop if the call is small, and otherwise on an executor. It then
 * records the edges. Loop thread only. */
#pragma once

#include "daemon/autograd/recompute.h"
#include "daemon/store/store.h"

/* Its owner embeds it, zeroed, and fills `arguments`, a list. */
typedef struct td_op_run {
    td_bundle arguments;
    bool keeps_failure; /* the op's failure comes from td_op_run_finish(), not the task */
    td_recomputation *recomputation; /* optional, and borrowed */
    td_bundle results;               /* a list */

    td_store *store;
    const char *op;
    td_call *call;
    td_tape *tape;
    td_error *failure;
} td_op_run;

/* Starts the op, whose name is borrowed. By the task's next continuation, the op has run. */
td_status td_op_run_begin(td_op_run *a, td_store *store, td_task *task, const char *op,
                          const td_call_options *options, td_error *err);

/* In that continuation: gives the results their edges, and lets go of the arguments. */
td_status td_op_run_finish(td_op_run *a, td_error *err);

/* Leaves it zeroed. Not while an executor may be running the op. */
void td_op_run_clear(td_op_run *a);
