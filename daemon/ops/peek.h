/* Looking up an op's name, and reading one element of a tensor, for scripts. Any thread. */
#pragma once

#include "daemon/ops/value.h"

/* The op's name, which lasts as long as the runtime. It fails as td_call_new() does. */
td_status td_op_registered_name(td_runtime *runtime, const char *name, const char **registered,
                                td_error *err);

/* The element of a host tensor that lies `offset` elements after its first. */
td_value td_tensor_element(const td_tensor *tensor, int64_t offset);
