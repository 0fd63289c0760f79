/* A reduction's dimensions, and the shape of its result. */
#pragma once

#include "daemon/ops/pointwise.h"

typedef struct td_reduction {
    td_tensor *input;
    unsigned mask;
    int64_t length;        /* how many elements go into each of the result's */
    td_shape kept, result; /* with a 1 for each reduced dimension; as the caller asked */
} td_reduction;

td_reduction td_reduction_of(td_scope *s, td_tensor *input, const td_arg *dims, bool keepdim);

/* For the usual parameters: (input, dim, keepdim, ...). */
static inline td_reduction td_reduction_in(td_scope *s, const td_application *app)
{
    return td_reduction_of(s, app->args[0].tensor, &app->args[1], app->args[2].integer);
}

td_tensor *td_reduction_new(td_scope *s, const td_reduction *r, td_dtype dtype);

/* Views a result, or its gradient, so that it broadcasts against the input. */
td_tensor *td_reduction_spread(td_scope *s, const td_reduction *r, td_tensor *result);

/* For reductions that have no value for no elements. */
bool td_reduction_check_length(td_scope *s, const td_reduction *r, const td_arg *dims);

/* Joins each element with those before it along `dim`, or after it, by plus, mul, maximum or
 * minimum. It has no gradient. */
td_tensor *td_scan(td_scope *s, td_tensor *x, int dim, td_formula join, bool reverse);

/* The function of cpu/fold.h, or its namesake for the application's device. */
#define TD_ON_DEVICE(step, name) ((step)->device.type == TD_CPU ? td_cpu_##name : td_cuda_##name)

#define TD_REDUCTION_SAMPLES "f[2,3]; f[2,3,4] 1; f[2,3,4] [0,-1] true; f[17,3] -1; f[] 0; f[0,3] 1"
