/* Ops that apply one formula to each element of their broadcast operands. */
#pragma once

#include "daemon/ops/compose.h"
#include "daemon/ops/cuda/kernels.h"

/* The operands are promoted to one dtype, which the result has too, unless a trait says more. */
enum {
    TD_TO_FLOATING = 1 << 0, /* integers and bools become float32 */
    TD_NO_INTEGERS = 1 << 1,
    TD_NO_BOOLS = 1 << 2,
    TD_NO_FLOATS = 1 << 3,
    TD_GIVES_BOOL = 1 << 4,
    TD_DIVIDES = 1 << 5, /* with integers, a zero in the second operand is an error */
    TD_ONLY_FLOATS = TD_NO_INTEGERS | TD_NO_BOOLS,
};

typedef struct td_pointwise {
    td_formula formula;
    unsigned traits;
    td_formula slope; /* for td_unary_backward */
} td_pointwise;

/* The formula's operands are the op's arguments, in order. Those that the schema makes numbers
 * (`Scalar alpha`, `float beta`) take no part in promotion. */
#define TD_POINTWISE(name, ...) TD_POINTWISE_WITH(td_pointwise_infer, name, __VA_ARGS__)

/* The same with a rule of its own, which ends by calling td_pointwise_infer(). */
#define TD_POINTWISE_WITH(rule, name, ...)                                                   \
    .infer = (rule), .kernel = {[TD_CPU] = td_cpu_pointwise, [TD_CUDA] = td_cuda_pointwise}, \
    .reads_numbers = true, .work = td_work_broadcast,                                        \
    .data = (&(const td_pointwise){TD_FORMULA_##name, __VA_ARGS__})

/* An op of one tensor, whose derivative is the formula NAME_backward. Its operands are the
 * gradient, the tensor that is `saved` (TD_SAVE(0) or TD_SAVE_RESULTS), and the op's numbers. */
#define TD_UNARY(name, traits, saved)                                                        \
    TD_POINTWISE(name, traits, TD_FORMULA_##name##_backward), .backward = td_unary_backward, \
                                                              .saves = (saved)

/* The dtype that the operands are promoted to. */
td_dtype td_pointwise_dtype(const td_application *app);

td_rule td_pointwise_infer;
td_kernel td_cpu_pointwise;
td_derivative td_unary_backward;
td_derivative td_flat_backward; /* zeros, for a function that is a staircase */

/* Applies a formula that has no descriptor to tensors and numbers. It records nothing, so it is for
 * rules and derivatives: `td_map(s, tanh_backward, gradient, result)`. */
#define td_map(s, name, ...) td_map_formula((s), TD_FORMULA_##name, TD_ARGS(__VA_ARGS__))
td_tensor *td_map_formula(td_scope *s, td_formula formula, size_t count, const td_arg *operands);
