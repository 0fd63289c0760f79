/* Activation functions, softmax among them. */
#include "daemon/ops/layers/kernels.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/pointwise.h"

static td_tensor *gelu(td_scope *s, td_application *app)
{
    bool exact = td_choice(s, "approximate", app->args[1].string, "none|tanh") == 0;
    return td_do(s, exact ? "gelu_exact" : "gelu_tanh", app->args[0]);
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
