/* Records a call as one node. Loop thread only. */
#pragma once

#include "daemon/autograd/bundle.h"
#include "daemon/ops/call.h"

/* A node that runs a tape, which it takes, also when it fails. The caller fills in its inputs. */
td_status td_record_tape(td_node_options options, td_tape *tape, td_node **node, td_error *err);

/* `results->value` and `tape` are what td_call_run() gave for `arguments->value`. This gives the
 * results their edges. It takes the tape, which may be NULL, also when it fails. */
td_status td_record_call(td_graph *graph, const char *op, const td_bundle *arguments, td_tape *tape,
                         td_bundle *results, td_error *err);

/* Records a call whose derivative is the user's own. Each floating-point tensor of `results`, depth
 * first, loses any edge that it had and becomes one input of the node; `options` says the rest. */
td_status td_record_function(td_node_options options, td_bundle *results, td_node **node,
                             td_error *err);
