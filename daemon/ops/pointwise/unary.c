/* Pointwise ops of one tensor. */
#include <math.h>

#include "daemon/ops/pointwise.h"

static void neg_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_map(s, neg, g->of[0]));
}

static td_tensor *square(td_scope *s, td_application *app)
{
    return td_do(s, "pow", app->args[0], 2);
}

static td_tensor *round_decimals(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    double decimals = app->args[1].real;
    if (decimals == 0)
        return td_do(s, "round", x);
    td_check_floating(s, "with decimals, input", x->dtype);
    double scale = pow(10, fabs(decimals));
    return decimals > 0 ? td_map(s, round_to_fraction, x, scale)
                        : td_map(s, round_to_multiple, x, scale);
}

static td_tensor *nan_to_num_infer(td_scope *s, td_application *app)
{
    double largest = td_traits(app->args[0].tensor->dtype)->largest;
    if (app->args[2].kind == TD_ARG_NONE)
        app->args[2] = td_float(largest);
    if (app->args[3].kind == TD_ARG_NONE)
        app->args[3] = td_float(-largest);
    return td_pointwise_infer(s, app);
}

static td_tensor *logit_infer(td_scope *s, td_application *app)
{
    if (app->args[1].kind == TD_ARG_NONE)
        app->args[1] = td_float(-1);
    return td_pointwise_infer(s, app);
}

static td_tensor *bitwise_not(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    return td_do(s, "bitwise_xor", x, x->dtype == TD_BOOL ? td_bool(true) : td_int(-1));
}

/* `kind` is the letter of the samples' tensors. */
#define ONE_INPUT(op, sentence, kind)                                         \
    .name = #op, .schema = "(Tensor input) -> Tensor", .summary = (sentence), \
    .samples = kind "[3,7]; " kind "[]; " kind "[0,2]"

#define STEPWISE(op, traits) TD_POINTWISE(op, traits), .backward = td_flat_backward

static const td_op ops[] = {
    {ONE_INPUT(abs, "The absolute value.", "f"), TD_UNARY(abs, TD_NO_BOOLS, TD_SAVE(0))},
    {ONE_INPUT(sqrt, "The square root.", "p"), TD_UNARY(sqrt, TD_TO_FLOATING, TD_SAVE_RESULTS)},
    {ONE_INPUT(rsqrt, "One over the square root.", "p"),
     TD_UNARY(rsqrt, TD_TO_FLOATING, TD_SAVE_RESULTS)},
    {ONE_INPUT(reciprocal, "One over each element.", "p"),
     TD_UNARY(reciprocal, TD_TO_FLOATING, TD_SAVE_RESULTS)},
    {ONE_INPUT(exp, "e to the power of each element.", "f"),
     TD_UNARY(exp, TD_TO_FLOATING, TD_SAVE_RESULTS)},
    {ONE_INPUT(expm1, "exp(input) - 1, accurate near 0.", "f"),
     TD_UNARY(expm1, TD_TO_FLOATING, TD_SAVE_RESULTS)},
    {ONE_INPUT(exp2, "2 to the power of each element.", "f"),
     TD_UNARY(exp2, TD_TO_FLOATING, TD_SAVE_RESULTS)},
    {ONE_INPUT(log, "The natural logarithm.", "p"), TD_UNARY(log, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(log1p, "log(1 + input), accurate near 0.", "p"),
     TD_UNARY(log1p, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(log2, "The logarithm to base 2.", "p"), TD_UNARY(log2, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(log10, "The logarithm to base 10.", "p"),
     TD_UNARY(log10, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(sin, "The sine.", "f"), TD_UNARY(sin, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(cos, "The cosine.", "f"), TD_UNARY(cos, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(tan, "The tangent.", "u"), TD_UNARY(tan, TD_TO_FLOATING, TD_SAVE_RESULTS)},
    {ONE_INPUT(asin, "The inverse sine.", "u"), TD_UNARY(asin, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(acos, "The inverse cosine.", "u"), TD_UNARY(acos, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(atan, "The inverse tangent.", "f"), TD_UNARY(atan, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(sinh, "The hyperbolic sine.", "f"), TD_UNARY(sinh, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(cosh, "The hyperbolic cosine.", "f"), TD_UNARY(cosh, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(tanh, "The hyperbolic tangent.", "f"),
     TD_UNARY(tanh, TD_TO_FLOATING, TD_SAVE_RESULTS)},
    {ONE_INPUT(asinh, "The inverse hyperbolic sine.", "f"),
     TD_UNARY(asinh, TD_TO_FLOATING, TD_SAVE(0))},
    {.name = "acosh",
     .schema = "(Tensor input) -> Tensor",
     .summary = "The inverse hyperbolic cosine.",
     TD_UNARY(acosh, TD_TO_FLOATING, TD_SAVE(0)),
     .samples = "float64:[1.25,2,7]; p[0,2]"},
    {ONE_INPUT(atanh, "The inverse hyperbolic tangent.", "u"),
     TD_UNARY(atanh, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(erfc, "1 - erf(input), accurate for large inputs.", "f"),
     TD_UNARY(erfc, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(erfinv, "The inverse of erf.", "u"),
     TD_UNARY(erfinv, TD_TO_FLOATING, TD_SAVE_RESULTS)},
    {.name = "logit",
     .schema = "(Tensor input, float? eps=None) -> Tensor",
     .summary = "The inverse of sigmoid. With eps, the input is first clamped to [eps, 1 - eps].",
     TD_POINTWISE_WITH(logit_infer, logit, TD_TO_FLOATING, TD_FORMULA_logit_backward),
     .backward = td_unary_backward,
     .saves = TD_SAVE(0),
     .samples = "u[3,7]; f[9] 0.125"},
    {ONE_INPUT(erf, "The error function.", "f"), TD_UNARY(erf, TD_TO_FLOATING, TD_SAVE(0))},
    {ONE_INPUT(sigmoid, "The logistic function, 1 / (1 + exp(-input)).", "f"),
     TD_UNARY(sigmoid, TD_TO_FLOATING, TD_SAVE_RESULTS)},
    {ONE_INPUT(neg, "The negative.", "f"), TD_POINTWISE(neg, TD_NO_BOOLS),
     .backward = neg_backward},
    {ONE_INPUT(square, "The square.", "f"), .compose = square, .work = td_work_inputs},
    {.name = "squared", .schema = "(Tensor input) -> Tensor", TD_UNARY(square, 0, TD_SAVE(0))},
    {.name = "cubed", .schema = "(Tensor input) -> Tensor", TD_UNARY(cube, 0, TD_SAVE(0))},

    {ONE_INPUT(sign, "-1, 0 or 1, by the sign.", "f"), STEPWISE(sign, 0)},
    {ONE_INPUT(floor, "Rounds down.", "f"), STEPWISE(floor, TD_NO_BOOLS)},
    {ONE_INPUT(ceil, "Rounds up.", "f"), STEPWISE(ceil, TD_NO_BOOLS)},
    {ONE_INPUT(trunc, "Rounds toward zero.", "f"), STEPWISE(trunc, TD_NO_BOOLS)},
    {ONE_INPUT(round, "Rounds to the nearest, and halves to even.", "f"),
     STEPWISE(round, TD_NO_BOOLS)},
    {.name = "round",
     .schema = "(Tensor input, *, int decimals) -> Tensor",
     .infer = round_decimals,
     .backward = td_flat_backward,
     .work = td_work_inputs,
     .samples = "f[5] decimals=1; f[5] decimals=-1"},

    {ONE_INPUT(isnan, "Whether each element is NaN.", "f"), TD_POINTWISE(isnan, TD_GIVES_BOOL)},
    {ONE_INPUT(isinf, "Whether each element is infinite.", "f"),
     TD_POINTWISE(isinf, TD_GIVES_BOOL)},
    {ONE_INPUT(isfinite, "Whether each element is neither infinite nor NaN.", "f"),
     TD_POINTWISE(isfinite, TD_GIVES_BOOL)},
    {.name = "nan_to_num",
     .schema = "(Tensor input, float? nan=0.0, float? posinf=None, float? neginf=None) -> Tensor",
     .summary = "Replaces NaN, and infinities, by default with the largest finite values.",
     TD_POINTWISE_WITH(nan_to_num_infer, nan_to_num, 0, TD_FORMULA_nan_to_num_backward),
     .backward = td_unary_backward,
     .saves = TD_SAVE(0),
     .samples = "f[5]; f[2,2] 1 2 3"},
    {ONE_INPUT(logical_not, "Whether each element is zero.", "b"),
     TD_POINTWISE(logical_not, TD_GIVES_BOOL)},
    {ONE_INPUT(bitwise_not, "Flips every bit of integers, or negates bools.", "i9"),
     .compose = bitwise_not, .constant = true, .work = td_work_inputs},
};
TD_OP_TABLE(unary, "One input", ops);
