/* Calls that save nothing for their derivatives, and are run again when the first of them needs to.
 * Each is still a node of its own, so the graph is the same as without this. Loop thread only.
 *
 * It keeps the tensors that no call of its own gave an edge: its inputs, and constants. */
#pragma once

#include "daemon/autograd/record.h"

typedef struct td_recomputation td_recomputation;

td_recomputation *td_recomputation_new(td_runtime *runtime);
void td_recomputation_unref(td_recomputation *recomputation); /* accepts NULL */

/* Before a call: gives a random op a seed if it has none, so that it will draw the same again. */
td_status td_recomputation_prepare(td_recomputation *recomputation, const char *op,
                                   td_bundle *arguments, td_error *err);

/* After td_record_call(), for a call that had no options: takes the tape from the results' node.
 * `op` must last as long as the runtime. */
td_status td_recomputation_add(td_recomputation *recomputation, const char *op,
                               const td_bundle *arguments, const td_bundle *results, td_error *err);
