/* Activation functions, softmax among them. */
#include "daemon/ops/layers/kernels.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/pointwise.h"

static td_tensor *gelu(td_scope *s, td_application *app)
{
    bool exact = td_choice(s, "approximate", app->args[1].string, "none|tanh") == 0;
    return td_do(s, exact ? "gelu_exact" : "gelu_tanh", app->args[0]);
}

static td_tensor *selu(td_scope *s, td_application *app)
{
    return td_do(s, "scaled_elu", app->args[0], 1.6732632423543772, 1.0507009873554805, 1);
}

static td_tensor *celu(td_scope *s, td_application *app)
{
    double alpha = app->args[1].real;
    TD_REQUIRE(s, alpha != 0, "alpha is 0");
    return td_do(s, "scaled_elu", app->args[0], alpha, 1, 1 / alpha);
}

/* For an op of a tensor and two numbers. Beside integers, those lose their fractions. */
static td_tensor *infer_with_numbers(td_scope *s, td_application *app, const char *first,
                                     const char *second)
{
    td_dtype dtype = app->args[0].tensor->dtype;
    for (size_t i = 1; i <= 2 && !td_dtype_is_floating(dtype) && dtype != TD_BOOL; i++) {
        td_arg *number = &app->args[i];
        const char *what = i == 1 ? first : second;
        TD_REQUIRE(s, number->real > -1 || td_traits(dtype)->kind != TD_KIND_UNSIGNED,
                   "%s %g does not fit in %s", what, number->real, td_dtype_name(dtype));
        if (td_check_fits(s, what, number, dtype) && number->kind == TD_ARG_FLOAT)
            *number = td_int((int64_t)number->real);
    }
    return td_pointwise_infer(s, app);
}

static td_tensor *infer_hardtanh(td_scope *s, td_application *app)
{
    double least = app->args[1].real, most = app->args[2].real;
    TD_REQUIRE(s, !(least > most), "min_val %g is greater than max_val %g", least, most);
    return infer_with_numbers(s, app, "min_val", "max_val");
}

static td_tensor *relu6(td_scope *s, td_application *app)
{
    return td_do(s, "hardtanh", app->args[0], 0, 6);
}

static td_tensor *infer_threshold(td_scope *s, td_application *app)
{
    return infer_with_numbers(s, app, "threshold", "value");
}

static void threshold_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_map(s, threshold_backward, g->of[0], app->args[0], app->args[1]));
}

static td_tensor *prelu(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor, *weight = app->args[1].tensor;
    int64_t channels = input->rank > 1 ? input->shape[1] : 1;
    TD_REQUIRE(s, weight->rank <= 1 && (weight->count == 1 || weight->count == channels),
               "weight has shape %s, but input %s needs one slope, or one for each channel",
               TD_SHAPE(weight), TD_SHAPE(input));
    td_check_same_dtype(s, input, weight);
    int64_t shape[TD_MAX_RANK];
    size_t rank = (size_t)TD_MAX(input->rank - 1, 0);
    for (size_t d = 0; d < rank; d++)
        shape[d] = d == 0 ? weight->count : 1;
    return td_do(s, "sloped_relu", input, td_reshaped(s, weight, td_ints(rank, shape)));
}

static void sloped_relu_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_map(s, leaky_relu_backward, g->of[0], app->args[0], app->args[1]));
    td_give(g, 1, td_map(s, prelu_by_weight, g->of[0], app->args[0]));
}

static td_tensor *glu(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    int dim = td_dim(s, app->args[1].integer, input->rank);
    td_check_floating(s, "input", input->dtype);
    TD_REQUIRE(s, input->rank > 0 && input->shape[dim] % 2 == 0,
               "input %s cannot be halved along dim %d", TD_SHAPE(input), dim);
    int64_t half = input->shape[dim] / 2;
    td_results halves = td_do_all(s, "split", td_widen(s, input), TD_INTS(half, half), dim);
    return td_cast(s, td_mul(s, halves.at[0], td_do(s, "sigmoid", halves.at[1])), input->dtype);
}

static td_tensor *gated_activation(td_scope *s, td_application *app)
{
    static const char *const forms[] = {"gated_silu", "gated_gelu", "gated_gelu_tanh"};
    int form = td_choice(s, "activation", app->args[2].string, "silu|gelu|gelu_tanh");
    td_check_same_dtype(s, app->args[0].tensor, app->args[1].tensor);
    return td_do(s, forms[form], app->args[0], app->args[1]);
}

/* The activation is computed again, so that only the two arguments are saved. */
static void gated_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_pointwise *how = app->op->data;
    td_tensor *input = app->args[0].tensor, *gradient = g->of[0];
    td_give(g, 0, td_map_formula(s, how->slope, TD_ARGS(td_mul(s, gradient, app->args[1]), input)));
    td_give(g, 1, td_map_formula(s, how->formula, TD_ARGS(input, gradient)));
}

static td_tensor *feature_dropout(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    td_tensor *input = a[0].tensor;
    if (!a[2].integer || !(a[1].real > 0 && a[1].real < 1) || input->count == 0)
        return td_do(s, "dropout", input, a[1], a[2]);
    TD_REQUIRE(s, input->rank >= 2, "input has shape %s, but must be [batch,channels,...]",
               TD_SHAPE(input));
    td_check_floating(s, "input", input->dtype);
    int64_t shape[TD_MAX_RANK];
    for (int d = 0; d < input->rank; d++)
        shape[d] = d < 2 ? input->shape[d] : 1;
    td_tensor *ones =
        td_filled(s, td_int(1), td_compute_dtype(input->dtype), input->rank, shape, app->device);
    td_tensor *noise = td_do(s, "dropout", ones, a[1], TD_KEY("seed", a[3]));
    return td_cast(s, td_mul(s, input, noise), input->dtype);
}

static void row_softmax_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_do(s, "row_softmax_backward", g->of[0], app->results[0], app->args[1]));
}

static td_tensor *softmax_in_form(td_scope *s, td_application *app, td_softmax_form form)
{
    td_tensor *x = app->args[0].tensor;
    td_dtype dtype = app->args[2].kind == TD_ARG_DTYPE ? app->args[2].dtype : x->dtype;
    int dim = td_dim(s, app->args[1].integer, x->rank), last = TD_MAX(x->rank - 1, 0);
    td_check_floating(s, "input", dtype);
    td_tensor *rows = td_swapped(s, td_widen(s, td_cast(s, x, dtype)), dim, last);
    return td_cast(s, td_swapped(s, td_do(s, "row_softmax", rows, (int)form), dim, last), dtype);
}

static td_tensor *softmax(td_scope *s, td_application *app)
{
    return softmax_in_form(s, app, TD_SOFTMAX_PLAIN);
}

static td_tensor *log_softmax(td_scope *s, td_application *app)
{
    return softmax_in_form(s, app, TD_SOFTMAX_LOG);
}

#define SOFTMAX_SCHEMA "(Tensor input, int dim, dtype? dtype=None) -> Tensor"
#define SOFTMAX_SAMPLES "f[2,3] 1; f[2,3,2] 0; f[2,19] -1; f[] 0; f[2,0] 1"
#define GATED(activation)                                                                 \
    .name = "gated_" #activation, .schema = "(Tensor input, Tensor other) -> Tensor",     \
    TD_POINTWISE(gated_##activation, TD_ONLY_FLOATS, TD_FORMULA_##activation##_backward), \
    .backward = gated_backward, .saves = TD_SAVE(0), .saves_for = {TD_SAVE(1)}

static const td_op ops[] = {
    {.name = "relu",
     .schema = "(Tensor input) -> Tensor",
     .summary = "The input where it is positive, else 0.",
     TD_UNARY(relu, TD_NO_BOOLS, TD_SAVE_RESULTS),
     .samples = "f[2,3]; f[]"},
    {.name = "leaky_relu",
     .schema = "(Tensor input, float negative_slope=0.01) -> Tensor",
     .summary = "The input where it is positive, else the input times a slope.",
     TD_UNARY(leaky_relu, TD_ONLY_FLOATS, TD_SAVE(0)),
     .samples = "f[2,3]; f[5] -0.5"},
    {.name = "elu",
     .schema = "(Tensor input, float alpha=1.0) -> Tensor",
     .summary = "The input where it is positive, else alpha * (exp(input) - 1).",
     TD_UNARY(elu, TD_ONLY_FLOATS, TD_SAVE(0)),
     .samples = "f[2,3]; f[5] 0.5"},
    {.name = "silu",
     .schema = "(Tensor input) -> Tensor",
     .summary = "The input times its sigmoid.",
     TD_UNARY(silu, TD_ONLY_FLOATS, TD_SAVE(0)),
     .samples = "f[2,3]"},
    {.name = "softplus",
     .schema = "(Tensor input, float beta=1.0, float threshold=20.0) -> Tensor",
     .summary = "log(1 + exp(beta * input)) / beta, and the input itself past the threshold.",
     TD_UNARY(softplus, TD_ONLY_FLOATS, TD_SAVE(0)),
     .samples = "f[2,3]; f[8] 3 2"},
    {.name = "selu",
     .schema = "(Tensor input) -> Tensor",
     .summary = "elu with the constants that keep a mean of 0 and a variance of 1.",
     .compose = selu,
     .work = td_work_inputs,
     .samples = "f[2,3]"},
    {.name = "celu",
     .schema = "(Tensor input, float alpha=1.0) -> Tensor",
     .summary = "The input where it is positive, else alpha * (exp(input / alpha) - 1).",
     .compose = celu,
     .work = td_work_inputs,
     .samples = "f[2,3]; f[5] 0.5"},
    {.name = "scaled_elu",
     .schema = "(Tensor input, float alpha, float scale, float input_scale) -> Tensor",
     TD_UNARY(scaled_elu, TD_ONLY_FLOATS, TD_SAVE(0))},
    {.name = "prelu",
     .schema = "(Tensor input, Tensor weight) -> Tensor",
     .summary = "leaky_relu with slopes that are learned: one in all, or one for each channel.",
     .compose = prelu,
     .work = td_work_inputs,
     .samples = "f[2,3,2] f[3]; f[4] f[1]; f[] f[]"},
    {.name = "sloped_relu",
     .schema = "(Tensor input, Tensor slopes) -> Tensor",
     TD_POINTWISE(leaky_relu, TD_ONLY_FLOATS),
     .backward = sloped_relu_backward,
     .saves = TD_SAVE(0) | TD_SAVE(1)},
    {.name = "hardtanh",
     .schema = "(Tensor input, Scalar min_val=-1.0, Scalar max_val=1.0) -> Tensor",
     .summary = "Keeps the input between two bounds, where unlike clamp it has no gradient.",
     TD_POINTWISE_WITH(infer_hardtanh, clamp, TD_NO_BOOLS, TD_FORMULA_hardtanh_backward),
     .backward = td_unary_backward,
     .saves = TD_SAVE(0),
     .samples = "f[2,3]; f[7] 0 2"},
    {.name = "relu6",
     .schema = "(Tensor input) -> Tensor",
     .summary = "hardtanh between 0 and 6.",
     .compose = relu6,
     .work = td_work_inputs,
     .samples = "f[2,3]"},
    {.name = "threshold",
     .schema = "(Tensor input, Scalar threshold, Scalar value) -> Tensor",
     .summary = "The input where it is above the threshold, else the value.",
     TD_POINTWISE_WITH(infer_threshold, threshold, TD_NO_BOOLS),
     .backward = threshold_backward,
     .saves = TD_SAVE(0),
     .samples = "f[2,3] 1 5"},
    {.name = "hardsigmoid",
     .schema = "(Tensor input) -> Tensor",
     .summary = "relu6(input + 3) / 6.",
     TD_UNARY(hardsigmoid, TD_ONLY_FLOATS, TD_SAVE(0)),
     .samples = "f[2,3]"},
    {.name = "hardswish",
     .schema = "(Tensor input) -> Tensor",
     .summary = "The input times its hardsigmoid.",
     TD_UNARY(hardswish, TD_ONLY_FLOATS, TD_SAVE(0)),
     .samples = "f[2,3]"},
    {.name = "mish",
     .schema = "(Tensor input) -> Tensor",
     .summary = "The input times the tanh of its softplus.",
     TD_UNARY(mish, TD_ONLY_FLOATS, TD_SAVE(0)),
     .samples = "f[2,3]"},
    {.name = "logsigmoid",
     .schema = "(Tensor input) -> Tensor",
     .summary = "The logarithm of sigmoid, without its underflow.",
     TD_UNARY(logsigmoid, TD_ONLY_FLOATS, TD_SAVE(0)),
     .samples = "f[2,3]"},
    {.name = "softsign",
     .schema = "(Tensor input) -> Tensor",
     .summary = "input / (1 + abs(input)).",
     TD_UNARY(softsign, TD_TO_FLOATING, TD_SAVE(0)),
     .samples = "f[2,3]"},
    {.name = "glu",
     .schema = "(Tensor input, int dim=-1) -> Tensor",
     .summary = "The first half along a dimension, times the sigmoid of the second.",
     .compose = glu,
     .work = td_work_inputs,
     .samples = "f[2,4]; f[2,3] 0; f[2,0]"},
    {.name = "gated_activation",
     .schema = "(Tensor input, Tensor other, str activation='silu') -> Tensor",
     .summary = "The activation of the input, times other. It is silu, gelu or gelu_tanh.",
     .compose = gated_activation,
     .work = td_work_broadcast,
     .samples = "f[2,3] f[2,3]; f[19] f[2,1] gelu; f[2,3] F[3] gelu_tanh; F[2] f[2]"},
    {GATED(silu)},
    {GATED(gelu)},
    {GATED(gelu_tanh)},
    {.name = "feature_dropout",
     .schema = "(Tensor input, float p=0.5, bool train=True, *, int? seed=None) -> Tensor",
     .summary = "dropout that keeps or zeroes whole channels of [batch,channels,...].",
     .compose = feature_dropout,
     .random = true,
     .samples = "f[2,3,2] seed=1; f[3] 0.2 false; f[2,2] 1"},
    {.name = "gelu",
     .schema = "(Tensor input, str approximate='none') -> Tensor",
     .summary = "The input times its normal distribution function, exactly or by way of tanh.",
     .compose = gelu,
     .work = td_work_inputs,
     .samples = "f[2,3]; f[7] approximate=tanh"},
    {.name = "gelu_exact",
     .schema = "(Tensor input) -> Tensor",
     TD_UNARY(gelu, TD_ONLY_FLOATS, TD_SAVE(0))},
    {.name = "gelu_tanh",
     .schema = "(Tensor input) -> Tensor",
     TD_UNARY(gelu_tanh, TD_ONLY_FLOATS, TD_SAVE(0))},
    {.name = "softmax",
     .schema = SOFTMAX_SCHEMA,
     .summary = "Exponentials, scaled to add up to 1 along a dimension.",
     .compose = softmax,
     .work = td_work_inputs,
     .samples = SOFTMAX_SAMPLES},
    {.name = "log_softmax",
     .schema = SOFTMAX_SCHEMA,
     .summary = "The logarithm of softmax, without its overflow and underflow.",
     .compose = log_softmax,
     .work = td_work_inputs,
     .samples = SOFTMAX_SAMPLES},
    /* Along the last dimension, in float32 or float64. `form` is a td_softmax_form. */
    {.name = "row_softmax",
     .schema = "(Tensor input, int form) -> Tensor",
     .infer = td_infer_like_first,
     .kernel = {[TD_CPU] = td_cpu_row_softmax, [TD_CUDA] = td_cuda_row_softmax},
     .backward = row_softmax_backward,
     .saves = TD_SAVE_RESULTS,
     .work = td_work_inputs},
    {.name = "row_softmax_backward",
     .schema = "(Tensor gradient, Tensor result, int form) -> Tensor",
     .infer = td_infer_like_first,
     .kernel = {[TD_CPU] = td_cpu_row_softmax_backward, [TD_CUDA] = td_cuda_row_softmax_backward}},
};

TD_OP_TABLE(activations, "Layers", ops);
