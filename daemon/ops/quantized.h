/* Kernels for the dtypes with blocks, other than products. No op makes a view of such a tensor, so
 * it is always contiguous. */
#pragma once

#include "daemon/ops/op.h"

#define TD_QUANTIZED_UNSUPPORTED \
    "dtype %s is not supported: a quantized tensor can only be the weight of linear or embedding"

/* Fills a new quantized tensor from one of its shape, which may have any other dtype. Either may be
 * on any device, and the host does the work. */
void td_quantize_into(td_scope *s, td_tensor *target, td_tensor *source);

/* The values as float32, on the same device. */
td_tensor *td_dequantized(td_scope *s, td_tensor *x);

/* (weight, index): the rows of a quantized matrix, as float32, that a contiguous vector of int64
 * picks. It checks the indices' range. */
td_kernel td_cpu_quantized_rows;
