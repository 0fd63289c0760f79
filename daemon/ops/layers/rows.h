/* Vectorised loops over contiguous rows of float32 or float64. */
#pragma once

#include "daemon/ops/cpu/isa.h"
#include "daemon/ops/layers/kernels.h"

/* Each loop is a td_piece over rows, with one of these as its context. */
typedef struct td_softmax_rows {
    const td_runtime *runtime;
    int64_t length;
    td_softmax_form form;
    const void *input; /* going backward, the forward result */
    const void *gradient;
    void *out;
} td_softmax_rows;

typedef struct td_norm_rows {
    const td_runtime *runtime;
    int64_t length;
    double eps;
    bool centered;
    const void *input, *weight, *bias, *gradient;
    void *out;
    void *weight_sums, *bias_sums; /* a row for each TD_NORM_BAND; pieces are whole bands */
} td_norm_rows;

/* These loops are each a td_piece over channels, each of which has a row in every example. */
typedef struct td_norm_channels {
    const td_runtime *runtime;
    int64_t batch, channels, length;
    double eps;
    bool training;
    const void *input, *weight, *bias, *gradient;
    void *mean, *variance;
    void *out; /* going backward, NULL if only the next two are wanted */
    void *by_weight, *by_bias;
} td_norm_channels;

typedef struct td_class_rows {
    const td_runtime *runtime;
    int64_t length, ignored;
    bool logits;
    const void *input, *weight, *gradient;
    const int64_t *target; /* each is a position in its row, or `ignored` */
    void *out, *out_weights;
} td_class_rows;

/* The operands are the input, the cosines and the sines, each with contiguous rows. */
typedef struct td_rotary_rows {
    const td_runtime *runtime;
    bool transposed;
    const td_tensor *like; /* has the shape of `out` */
    const void *operands[3];
    int64_t strides[TD_MAX_RANK][3];
    void *out;
} td_rotary_rows;

typedef struct td_row_loops {
    td_piece *softmax, *softmax_backward;
    td_piece *norm, *norm_backward;
    td_piece *channel_moments, *channel_norm, *channel_norm_backward;
    td_piece *class_loss, *class_loss_backward;
    td_piece *rotate;
} td_row_loops;

typedef struct td_row_loop_set {
    td_row_loops f32, f64;
} td_row_loop_set;

TD_SIMD_DECLARE(const td_row_loop_set, td_row_loops);

static inline const td_row_loops *td_row_loops_for(const td_tensor *x)
{
    const td_row_loop_set *set = TD_SIMD_PICK(td_row_loops);
    return x->dtype == TD_FLOAT64 ? &set->f64 : &set->f32;
}
