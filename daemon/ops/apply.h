/* Running an op on bound arguments, and estimating its work. */
#pragma once

#include "daemon/ops/op.h"

/* Runs the op on bound arguments: picks the device, applies the rule and the kernel or the
 * composition, and records it. It frees all that the scope made since `mark`, but the results. They
 * last until the scope next makes a tensor, and there are none if it fails. */
td_results td_apply_bound(td_scope *s, const td_op *op, size_t count, td_arg *args, td_mark mark);

/* The elements that some 20 microseconds suffice for. */
#define TD_SMALL_WORK INT64_C(8192)

/* Its descriptor's estimate, with a share for each tensor of a list. */
int64_t td_application_work(const td_application *app);

/* A sum that stops at INT64_MAX. */
static inline int64_t td_work_add(int64_t a, int64_t b)
{
    return a > INT64_MAX - b ? INT64_MAX : a + b;
}
