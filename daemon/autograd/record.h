/* Records a call of an op as one node. Loop thread only. */
#pragma once

#include "daemon/autograd/bundle.h"
#include "daemon/ops/call.h"

/* `results->value` and `tape` are what td_call_run() gave for `arguments->value`. This gives the
 * results their edges. It takes the tape, which may be NULL, also when it fails. */
td_status td_record_call(td_graph *graph, const char *op, const td_bundle *arguments, td_tape *tape,
                         td_bundle *results, td_error *err);
