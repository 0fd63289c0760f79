/* Normalisation layers. Those with statistics of their own lay their input out as rows. */
#include <float.h>
#include <inttypes.h>

#include "daemon/ops/layers/channels.h"
#include "daemon/ops/layers/kernels.h"
#include "daemon/ops/layers/layers.h"

static td_tensor *infer_row_norm_backward(td_scope *s, td_application *app)
{
    td_tensor *x = td_yield(s, app, td_infer_like_first(s, app));
    int64_t bands = td_divide_up(td_span(x, 0, x->rank - 1), TD_NORM_BAND);
    int64_t shape[] = {app->args[5].integer ? bands : 0, td_size_from_end(x, -1)};
    td_yield(s, app, td_new(s, x->dtype, 2, shape, x->device));
    td_yield(s, app, td_new(s, x->dtype, 2, shape, x->device));
    return NULL;
}

static void row_norm_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *a = app->args;
    bool affine = td_wants(g, 1) || td_wants(g, 2);
    td_results by = td_do_all(s, "row_norm_backward", a[0], a[1], g->of[0], a[3], a[4], affine);
    for (size_t i = 0; i < 3; i++)
        td_give(g, i, by.at[i]);
}

/* A parameter has the input's dtype, though half types may have float32 ones. */
static td_tensor *parameter(td_scope *s, const char *what, td_tensor *x, const td_tensor *input,
                            td_arg shape)
{
    if (!x)
        return NULL;
    TD_REQUIRE(s, td_has_shape(x, shape), "%s has shape %s, but input %s needs %s", what,
               TD_SHAPE(x), TD_SHAPE(input), td_shape_text(shape.count, shape.ints).text);
    TD_REQUIRE(s, x->dtype == input->dtype || x->dtype == td_compute_dtype(input->dtype),
               "%s is %s, but input is %s", what, td_dtype_name(x->dtype),
               td_dtype_name(input->dtype));
    return td_widen(s, x);
}

static td_tensor *trailing_norm(td_scope *s, const td_arg *args, td_tensor *weight, td_tensor *bias,
                                double eps, bool centered)
{
    td_tensor *input = args[0].tensor;
    td_arg shape = args[1];
    td_check_floating(s, "input", input->dtype);
    TD_REQUIRE(s, shape.count >= 1 && shape.count <= (size_t)input->rank,
               "normalized_shape has %zu dimensions, but input has shape %s", shape.count,
               TD_SHAPE(input));
    int first = input->rank - (int)shape.count;
    for (int i = first; i < input->rank; i++)
        TD_REQUIRE(s, input->shape[i] == shape.ints[i - first],
                   "input %s does not end with normalized_shape %s", TD_SHAPE(input),
                   td_shape_text(shape.count, shape.ints).text);

    int64_t length = td_span(input, first, input->rank);
    weight = td_reshaped(s, parameter(s, "weight", weight, input, shape), TD_INTS(length));
    bias = td_reshaped(s, parameter(s, "bias", bias, input, shape), TD_INTS(length));
    td_tensor *rows = td_widen(s, input);
    if (shape.count > 1)
        rows = td_reshaped(s, rows, TD_INTS(td_span(input, 0, first), length));
    td_tensor *out = td_do(s, "row_norm", rows, weight, bias, eps, centered);
    return td_cast(s, td_reshaped(s, out, td_shape_of(input)), input->dtype);
}

static td_tensor *layer_norm(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    return trailing_norm(s, a, a[2].tensor, a[3].tensor, a[4].real, true);
}

static td_tensor *rms_norm(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    td_dtype dtype = td_compute_dtype(a[0].tensor->dtype);
    double epsilon = dtype == TD_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
    return trailing_norm(s, a, td_cast(s, a[2].tensor, dtype), NULL,
                         a[3].kind == TD_ARG_NONE ? epsilon : a[3].real, false);
}

static bool check_channels(td_scope *s, const td_tensor *input)
{
    return td_check_floating(s, "input", input->dtype) &&
           TD_CHECK(s, input->rank >= 2, "input has shape %s, but must be [batch,channels,...]",
                    TD_SHAPE(input));
}

/* The input as [batch, channels, places]. */
static td_tensor *by_channel(td_scope *s, td_tensor *input)
{
    int64_t places = td_span(input, 2, input->rank);
    return td_reshaped(s, td_widen(s, input), TD_INTS(input->shape[0], input->shape[1], places));
}

/* A value for each channel, in a shape that broadcasts to by_channel()'s. */
static td_tensor *per_channel(td_scope *s, const char *what, td_tensor *x, const td_tensor *input)
{
    int64_t channels = input->shape[1];
    return td_reshaped(s, parameter(s, what, x, input, TD_INTS(channels)), TD_INTS(channels, 1));
}

/* Scales and shifts `x`, which has by_channel()'s shape, and gives it the form of the input. */
static td_tensor *affine_result(td_scope *s, td_tensor *x, td_tensor *weight, td_tensor *bias,
                                const td_tensor *input)
{
    if (weight)
        x = bias ? td_do(s, "addcmul", bias, x, weight) : td_mul(s, x, weight);
    else if (bias)
        x = td_add(s, x, bias);
    return td_cast(s, td_reshaped(s, x, td_shape_of(input)), input->dtype);
}

static td_tensor *standardize(td_scope *s, td_tensor *x, int64_t rows, int64_t length, double eps)
{
    td_tensor *matrix = td_reshaped(s, x, TD_INTS(rows, length));
    return td_reshaped(s, td_do(s, "row_norm", matrix, TD_NONE, TD_NONE, eps, td_bool(true)),
                       td_shape_of(x));
}

static td_tensor *group_norm(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    int64_t groups = app->args[1].integer;
    check_channels(s, input);
    TD_REQUIRE(s, groups > 0 && groups <= input->shape[1] && input->shape[1] % groups == 0,
               "%" PRId64 " channels cannot be split into %" PRId64 " groups", input->shape[1],
               groups);
    TD_REQUIRE(s, input->count != groups,
               "input %s has only one value in each of %" PRId64 " groups", TD_SHAPE(input),
               groups);
    td_tensor *weight = per_channel(s, "weight", app->args[2].tensor, input);
    td_tensor *bias = per_channel(s, "bias", app->args[3].tensor, input);
    td_tensor *x = standardize(s, by_channel(s, input), input->shape[0] * groups,
                               td_span(input, 1, input->rank) / groups, app->args[4].real);
    return affine_result(s, x, weight, bias, input);
}

/* How many values each channel has, which must not be one if they are to have a variance. */
static int64_t sample_size(td_scope *s, const td_tensor *input)
{
    int64_t size = input->shape[0] * td_span(input, 2, input->rank);
    (void)TD_CHECK(s, size != 1, "training needs more than one value a channel, but input is %s",
                   TD_SHAPE(input));
    return size;
}

static td_tensor *batch_norm(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    td_tensor *input = a[0].tensor;
    bool training = a[5].integer;
    double eps = a[7].real;
    TD_REQUIRE(s, training ? eps > 0 : eps >= 0, "eps is %g, but must be %s", eps,
               training ? "positive in training" : "0 or more");
    if (input->rank < 2 && input->count == 0)
        return td_do(s, "clone", input);
    check_channels(s, input);
    TD_REQUIRE(s, !a[1].tensor == !a[2].tensor && (training || a[1].tensor),
               "needs both running_mean and running_var, or with training=true neither");
    td_tensor *mean = td_constant(s, per_channel(s, "running_mean", a[1].tensor, input));
    td_tensor *variance = td_constant(s, per_channel(s, "running_var", a[2].tensor, input));
    td_tensor *weight = per_channel(s, "weight", a[3].tensor, input);
    td_tensor *bias = per_channel(s, "bias", a[4].tensor, input);
    td_tensor *x = by_channel(s, input);
    if (!td_failed(s) && td_suits_channel_norm(x)) {
        x = td_contiguous(s, x);
        if (training)
            td_channel_moments(s, x, &mean, &variance);
        x = td_do(s, "channel_norm", x, mean, variance, weight, bias, training, eps);
        return affine_result(s, x, NULL, NULL, input);
    }
    if (training) {
        x = standardize(s, td_swapped(s, x, 0, 1), input->shape[1], sample_size(s, input), eps);
        return affine_result(s, td_swapped(s, x, 0, 1), weight, bias, input);
    }
    td_tensor *scale = td_do(s, "rsqrt", td_add(s, variance, eps));
    return affine_result(s, td_sub(s, x, mean), weight ? td_mul(s, scale, weight) : scale, bias,
                         input);
}

/* Moves the running statistics towards the batch's. With `by_instance`, those are the means of each
 * example's own. */
static void yield_running(td_scope *s, td_application *app, bool empty, bool by_instance)
{
    static const char *const names[] = {"running_mean", "running_var"};
    static const char *const statistics[] = {"mean", "var"};
    td_tensor *input = app->args[0].tensor, *x = by_channel(s, input);
    double momentum = app->args[3].real;
    td_tensor *moments[2] = {0};
    if (!by_instance && !td_failed(s) && td_suits_channel_norm(x)) {
        double count = (double)sample_size(s, input);
        td_channel_moments(s, x, &moments[0], &moments[1]);
        moments[1] = td_mul(s, moments[1], count / (count - 1));
    }
    for (size_t i = 0; i < TD_COUNT(names); i++) {
        td_tensor *old = app->args[1 + i].tensor;
        td_tensor *running = parameter(s, names[i], old, input, TD_INTS(input->shape[1]));
        if (!empty) {
            td_tensor *batch = moments[i] ? moments[i]
                               : by_instance
                                   ? td_do(s, "mean", td_do(s, statistics[i], x, TD_INTS(2)), 0)
                                   : td_do(s, statistics[i], x, TD_KEY("dim", TD_INTS(0, 2)));
            running = td_add(s, td_mul(s, running, 1 - momentum), td_mul(s, batch, momentum));
        }
        td_yield(s, app, td_cast(s, running, old->dtype));
    }
}

static td_tensor *batch_norm_stats(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    if (check_channels(s, input))
        yield_running(s, app, sample_size(s, input) == 0, false);
    return NULL;
}

static bool check_instances(td_scope *s, const td_tensor *input)
{
    return check_channels(s, input) &&
           TD_CHECK(s, td_span(input, 2, input->rank) != 1,
                    "input %s has only one value in each channel of an example", TD_SHAPE(input));
}

static td_tensor *instance_norm(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    td_tensor *input = a[0].tensor;
    if (!a[5].integer) {
        TD_REQUIRE(s, a[1].tensor && a[2].tensor,
                   "use_input_stats=false needs running_mean and running_var");
        return td_do(s, "batch_norm", input, a[1], a[2], a[3], a[4], TD_KEY("eps", a[7]));
    }
    if (!check_instances(s, input))
        return &s->placeholder;
    per_channel(s, "running_mean", a[1].tensor, input);
    per_channel(s, "running_var", a[2].tensor, input);
    td_tensor *weight = per_channel(s, "weight", a[3].tensor, input);
    td_tensor *bias = per_channel(s, "bias", a[4].tensor, input);
    td_tensor *x = standardize(s, by_channel(s, input), td_span(input, 0, 2),
                               td_span(input, 2, input->rank), a[7].real);
    return affine_result(s, x, weight, bias, input);
}

static td_tensor *instance_norm_stats(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    if (check_instances(s, input))
        yield_running(s, app, input->count == 0, true);
    return NULL;
}

static td_tensor *normalize(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    td_check_floating(s, "input", a[0].tensor->dtype);
    td_tensor *x = td_widen(s, a[0].tensor);
    td_tensor *norm = td_do(s, "norm", x, a[1], a[2], td_bool(true));
    return td_cast(s, td_div(s, x, td_do(s, "clamp", norm, a[3])), a[0].tensor->dtype);
}

/* As in PyTorch, raising a short vector's length to `eps` does not cut off its gradient. */
static td_tensor *direction(td_scope *s, td_tensor *x, td_arg dim, double eps)
{
    td_tensor *length = td_do(s, "norm", x, 2, dim, td_bool(true));
    td_tensor *raised = td_add(s, td_sub(s, length, td_detach(s, length)), eps);
    return td_div(s, x, td_where(s, td_do(s, "lt", length, eps), raised, length));
}

static td_tensor *cosine_similarity(td_scope *s, td_application *app)
{
    td_tensor *pair[] = {app->args[0].tensor, app->args[1].tensor};
    double eps = app->args[3].real;
    td_dtype dtype = td_promote(pair[0]->dtype, pair[1]->dtype);
    td_shape shape = td_broadcast(s, 2, pair);
    td_check_floating(s, "input", dtype);
    TD_REQUIRE(s, eps >= 0, "eps is %g, but must be 0 or more", eps);
    for (size_t i = 0; i < TD_COUNT(pair); i++) {
        td_tensor *x = td_cast(s, pair[i], td_compute_dtype(dtype));
        pair[i] = direction(s, td_expand(s, x, shape.rank, shape.sizes), app->args[2], eps);
    }
    return td_cast(s, td_sum(s, td_mul(s, pair[0], pair[1]), app->args[2], false), dtype);
}

static const td_op ops[] = {
    {.name = "layer_norm",
     .schema = "(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
               "float eps=1e-05) -> Tensor",
     .summary = "Gives the last dimensions mean 0 and variance 1, then scales and shifts them.",
     .compose = layer_norm,
     .work = td_work_inputs,
     .samples = "f[2,5] [5] f[5] f[5]; f[2,2,3] [2,3] f[2,3]; f[2,19] 19 bias=f[19] eps=0.5;"
                "f[35,3] 3 f[3] f[3] 0.1; f[0,3] 3 f[3] f[3]"},
    {.name = "rms_norm",
     .schema = "(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None) "
               "-> Tensor",
     .summary = "Divides the last dimensions by their root mean square, then scales them.",
     .compose = rms_norm,
     .work = td_work_inputs,
     .samples = "f[2,5] [5] f[5]; f[2,2,3] [2,3] eps=0.5"},
    {.name = "group_norm",
     .schema = "(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, "
               "float eps=1e-05) -> Tensor",
     .summary =
         "Normalises each example's groups of channels, then scales and shifts each channel.",
     .compose = group_norm,
     .work = td_work_inputs,
     .samples = "f[2,4,3] 2 f[4] f[4]; f[2,3] 1 bias=f[3] eps=0.5; f[1,2,2,2] 2 f[2]; f[0,2] 1"},
    {.name = "batch_norm",
     .schema = "(Tensor input, Tensor? running_mean, Tensor? running_var, Tensor? weight=None, "
               "Tensor? bias=None, bool training=False, float momentum=0.1, float eps=1e-05) "
               "-> Tensor",
     .summary = "Normalises each channel by the running statistics, or in training by the batch's; "
                "batch_norm_stats gives the new running ones.",
     .compose = batch_norm,
     .work = td_work_inputs,
     .samples = "f[2,3,2] F[3] P[3] f[3] f[3]; f[4,2] null null training=true;"
                "f[2,2,2,2] F[2] P[2] f[2] f[2] true eps=0.5; f[0,2] F[2] P[2] f[2] f[2] true;"
                "f[2,2,17] F[2] P[2] f[2] f[2]; f[2,2,17] null null f[2] f[2] true;"
                "f[1,2,4,4] null null training=true; F[2,1,16] F[1] P[1] f[1]"},
    {.name = "batch_norm_stats",
     .schema = "(Tensor input, Tensor running_mean, Tensor running_var, float momentum=0.1) "
               "-> (Tensor running_mean, Tensor running_var)",
     .summary = "The running mean and variance of batch_norm after training on this batch.",
     .compose = batch_norm_stats,
     .constant = true,
     .work = td_work_inputs,
     .samples = "F[2,3,2] F[3] P[3]; F[4,2] F[2] P[2] 0.5; F[0,2] F[2] P[2]; F[2,2,17] F[2] P[2]"},
    {.name = "instance_norm",
     .schema = "(Tensor input, Tensor? running_mean=None, Tensor? running_var=None, "
               "Tensor? weight=None, Tensor? bias=None, bool use_input_stats=True, "
               "float momentum=0.1, float eps=1e-05) -> Tensor",
     .summary = "Normalises each channel of each example by its own statistics, or by the running "
                "ones; instance_norm_stats gives the new running ones.",
     .compose = instance_norm,
     .work = td_work_inputs,
     .samples =
         "f[2,2,5]; f[1,2,2,3] null null f[2] f[2] eps=0.5; f[2,2,1] F[2] P[2] f[2] null false"},
    {.name = "instance_norm_stats",
     .schema = "(Tensor input, Tensor running_mean, Tensor running_var, float momentum=0.1) "
               "-> (Tensor running_mean, Tensor running_var)",
     .summary = "The running mean and variance of instance_norm after training on this batch.",
     .compose = instance_norm_stats,
     .constant = true,
     .work = td_work_inputs,
     .samples = "F[2,3,2] F[3] P[3]; F[0,2,2] F[2] P[2] 0.5"},
    {.name = "normalize",
     .schema = "(Tensor input, float p=2.0, int[]? dim=1, float eps=1e-12) -> Tensor",
     .summary = "Divides the vectors along a dimension by their norms.",
     .compose = normalize,
     .work = td_work_inputs,
     .samples = "f[2,3]; f[2,3] 1 0; f[2,2,2] 3 [0,2]; f[2,3] eps=10"},
    {.name = "cosine_similarity",
     .schema = "(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor",
     .summary = "The cosines of the angles between vectors along a dimension.",
     .compose = cosine_similarity,
     .work = td_work_broadcast,
     .samples = "f[2,3] f[2,3]; f[2,1,3] f[2,3] -1; f[3,2] f[1,2] 0"},
    {.name = "channel_norm",
     .schema = "(Tensor input, Tensor mean, Tensor variance, Tensor? weight, Tensor? bias, "
               "bool training, float eps) -> Tensor",
     .infer = td_channel_norm,
     .backward = td_channel_norm_backward,
     .saves = TD_SAVE(0) | TD_SAVE(1) | TD_SAVE(2) | TD_SAVE(3),
     .work = td_work_inputs},
    /* Along the last dimension, in float32 or float64. Unless `centered`, the mean counts as 0. */
    {.name = "row_norm",
     .schema = "(Tensor input, Tensor? weight, Tensor? bias, float eps, bool centered) -> Tensor",
     .infer = td_infer_like_first,
     .kernel = {[TD_CPU] = td_cpu_row_norm, [TD_CUDA] = td_cuda_row_norm},
     .backward = row_norm_backward,
     .saves = TD_SAVE(0) | TD_SAVE(1),
     .work = td_work_inputs},
    /* The last two results have a row for each band of rows, or without `affine` none. */
    {.name = "row_norm_backward",
     .schema = "(Tensor input, Tensor? weight, Tensor gradient, float eps, bool centered, "
               "bool affine) -> (Tensor by_input, Tensor by_weight, Tensor by_bias)",
     .infer = infer_row_norm_backward,
     .kernel = {[TD_CPU] = td_cpu_row_norm_backward, [TD_CUDA] = td_cuda_row_norm_backward}},
};

TD_OP_TABLE(norms, "Layers", ops);
