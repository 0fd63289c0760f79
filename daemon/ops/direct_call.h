/* A call of an op for a caller that is on the right thread already. */
#pragma once

#include "daemon/ops/call.h"

/* td_call_new(), td_call_run() and td_call_free() in one, at less cost. */
td_status td_call_directly(td_runtime *runtime, const char *name, const td_value *arguments,
                           const td_call_options *options, td_value *results, td_tape **tape,
                           td_error *err);
