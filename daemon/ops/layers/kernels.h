/* The CPU kernels of this folder's primitives. Each descriptor says what its kernel gets. */
#pragma once

#include "daemon/ops/cuda/kernels.h"
#include "daemon/ops/op.h"

td_kernel td_cpu_matrix_product;

td_kernel td_cpu_row_softmax, td_cpu_row_softmax_backward;
td_kernel td_cpu_row_norm, td_cpu_row_norm_backward;
td_kernel td_cpu_class_loss, td_cpu_class_loss_backward;

td_kernel td_cpu_convolve, td_cpu_convolve_back, td_cpu_convolve_weight;
td_kernel td_cpu_window_max, td_cpu_window_max_backward;
td_kernel td_cpu_window_mean, td_cpu_window_mean_backward;

#define TD_TARGET_OUT_OF_RANGE "target %" PRId64 " is out of range for %" PRId64 " classes"

typedef enum td_softmax_form {
    TD_SOFTMAX_PLAIN,
    TD_SOFTMAX_LOG,
    TD_SOFTMAX_MASKED, /* a row that is all -inf gives zeros, not NaN */
} td_softmax_form;

/* row_norm_backward sums the gradients of the weight and the bias over this many rows at a time. */
enum {
    TD_NORM_BAND = 32
};
