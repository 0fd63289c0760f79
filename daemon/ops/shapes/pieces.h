#pragma once

#include "daemon/ops/op.h"

/* The form of an op that a call runs. For `cat` that is one that may append in place, and so give a
 * strided view of shared storage. Other ops get a contiguous tensor of their own from it. */
const td_op *td_op_as_called(const td_op *op);
