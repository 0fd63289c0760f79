/* Pooling: the maximum or the mean under each place of a sliding window. */
#include <inttypes.h>

#include "daemon/ops/layers/kernels.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/window.h"

/* A new tensor with the first argument's leading dimensions, and planes the size of the image or
 * with a value for each window. */
static td_tensor *new_planes(td_scope *s, td_application *app, td_dtype dtype, bool image)
{
    const td_tensor *x = app->args[0].tensor;
    const td_window window = td_window_of(&app->args[1]);
    int64_t shape[TD_MAX_RANK];
    for (int i = 0; i < x->rank; i++) {
        const td_axis *axis = i < x->rank - 2 ? NULL : &window.axes[i - x->rank + 2];
        shape[i] = !axis ? x->shape[i] : image ? axis->size : axis->count;
    }
    td_make_contiguous(s, app);
    return td_new(s, dtype, x->rank, shape, app->device);
}

static td_tensor *infer_windows(td_scope *s, td_application *app)
{
    return new_planes(s, app, app->args[0].tensor->dtype, false);
}

static td_tensor *infer_image(td_scope *s, td_application *app)
{
    return new_planes(s, app, app->args[0].tensor->dtype, true);
}

static td_tensor *infer_max(td_scope *s, td_application *app)
{
    td_yield(s, app, infer_windows(s, app));
    td_yield(s, app, new_planes(s, app, TD_INT64, false));
    return NULL;
}

static void max_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_do(s, "window_max_backward", g->of[0], app->args[1], app->results[1]));
}

static void mean_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *a = app->args;
    td_give(g, 0, td_do(s, "window_mean_backward", g->of[0], a[1], a[2], a[3]));
}

static bool check_input(td_scope *s, const td_tensor *input)
{
    return TD_CHECK(s, input->rank == 3 || input->rank == 4,
                    "input has shape %s, but must be [batch,channels,height,width] or "
                    "[channels,height,width]",
                    TD_SHAPE(input)) &&
           TD_CHECK(s, td_span(input, input->rank - 2, input->rank) > 0,
                    "input has shape %s, whose images are empty", TD_SHAPE(input));
}

/* The arguments start with input, kernel_size, stride and padding. */
static td_window read_window(td_scope *s, const td_arg *a, const td_arg *dilation, bool ceil)
{
    const td_tensor *input = a[0].tensor;
    td_window window = {0};
    for (int i = 0; i < 2 && check_input(s, input); i++) {
        td_axis *axis = &window.axes[i];
        axis->size = td_axis_size(s, input, input->rank - 2 + i);
        axis->kernel = td_axis_setting(s, "kernel_size", &a[1], i, 1);
        axis->stride = a[2].count ? td_axis_setting(s, "stride", &a[2], i, 1) : axis->kernel;
        axis->padding = td_axis_setting(s, "padding", &a[3], i, 0);
        axis->dilation = dilation ? td_axis_setting(s, "dilation", dilation, i, 1) : 1;
        (void)TD_CHECK(s, axis->padding <= axis->kernel / 2,
                       "padding %" PRId64 " is over half of kernel_size %" PRId64, axis->padding,
                       axis->kernel);
        (void)TD_CHECK(s, td_axis_fit(axis, ceil),
                       "a window spans %" PRId64 ", but input %s has only %" PRId64
                       " with its padding",
                       td_axis_reach(axis), TD_SHAPE(input), axis->size + 2 * axis->padding);
    }
    return window;
}

static td_tensor *max_pool2d(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    td_tensor *input = a[0].tensor;
    td_window window = read_window(s, a, &a[4], a[5].integer);
    TD_REQUIRE(s, input->dtype != TD_BOOL, "input is bool");
    td_results found = td_do_all(s, "window_max", td_widen(s, input), td_window_arg(&window));
    td_yield(s, app, td_cast(s, found.at[0], input->dtype));
    if (a[6].integer)
        td_yield(s, app, found.at[1]);
    return NULL;
}

static td_tensor *window_mean(td_scope *s, td_tensor *input, const td_window *window,
                              bool count_padding, int64_t divisor)
{
    td_tensor *means =
        td_do(s, "window_mean", td_widen(s, input), td_window_arg(window), count_padding, divisor);
    return td_cast(s, means, input->dtype);
}

static td_tensor *avg_pool2d(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    td_window window = read_window(s, a, NULL, a[4].integer);
    if (a[0].tensor->dtype != TD_INT64)
        td_check_floating(s, "input", a[0].tensor->dtype);
    TD_REQUIRE(s, a[6].kind == TD_ARG_NONE || a[6].integer != 0, "divisor_override is 0");
    return window_mean(s, a[0].tensor, &window, a[5].integer, a[6].integer);
}

static td_tensor *adaptive_avg_pool2d(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    const td_arg *sizes = &app->args[1];
    td_window window = {0};
    td_check_floating(s, "input", input->dtype);
    for (int i = 0; i < 2; i++) {
        td_axis *axis = &window.axes[i];
        axis->size = td_size_from_end(input, i - 2);
        bool kept = sizes->kind == TD_ARG_SOME_INTS && sizes->ints[i] == TD_NO_INT;
        axis->count = kept ? axis->size : td_axis_setting(s, "output_size", sizes, i, 0);
        TD_REQUIRE(s, td_times(axis->size, axis->count) < INT64_MAX, "shape %s is too large",
                   TD_SHAPE(input));
    }
    if (input->rank >= 2 && window.axes[0].count == 1 && window.axes[1].count == 1)
        return td_do(s, "mean", input, TD_INTS(-2, -1), td_bool(true));
    check_input(s, input);
    return window_mean(s, input, &window, false, 0);
}

#define WINDOW "(Tensor input, int[2] kernel_size, int[2]? stride=None, int[2] padding=0, "
#define MEAN_SCHEMA "(Tensor input, int[] window, bool count_padding, int divisor) -> Tensor"

static const td_op ops[] = {
    {.name = "max_pool2d",
     .schema = WINDOW "int[2] dilation=1, bool ceil_mode=False, bool return_indices=False) "
                      "-> Tensor[]",
     .summary = "The largest value in each window, and with return_indices its place in the image.",
     .compose = max_pool2d,
     .samples = "f[2,2,4,4] 2; f[2,5,4] [3,2] [2,1] 1 [1,2] true; f[1,3,3] 2 1 return_indices=true;"
                "f[0,1,2,2] 2"},
    {.name = "avg_pool2d",
     .schema = WINDOW "bool ceil_mode=False, bool count_include_pad=True, "
                      "int? divisor_override=None) -> Tensor",
     .summary = "The mean of each window.",
     .compose = avg_pool2d,
     .samples = "f[2,2,4,4] 2; f[2,5,4] [3,2] [2,1] 1 true false; f[1,4,4] 3 2 1 true;"
                "f[1,3,3] 2 1 divisor_override=3"},
    {.name = "adaptive_avg_pool2d",
     .schema = "(Tensor input, int?[2] output_size) -> Tensor",
     .summary = "The means of windows that share each image evenly, to give a chosen size. "
                "A null keeps the input's.",
     .compose = adaptive_avg_pool2d,
     .samples = "f[2,5,4] [3,2]; f[1,2,2,3] 4; f[2,2,3,3] 1; f[1,2,2] 0"},
    /* These take planes of float32, float64 or int64, and a td_window. */
    {.name = "window_max",
     .schema = "(Tensor input, int[] window) -> (Tensor values, Tensor indices)",
     .infer = infer_max,
     .kernel = {[TD_CPU] = td_cpu_window_max, [TD_CUDA] = td_cuda_window_max},
     .backward = max_backward,
     .saves = TD_SAVE_RESULTS},
    {.name = "window_max_backward",
     .schema = "(Tensor gradient, int[] window, LongTensor indices) -> Tensor",
     .infer = infer_image,
     .kernel = {[TD_CPU] = td_cpu_window_max_backward, [TD_CUDA] = td_cuda_window_max_backward}},
    {.name = "window_mean",
     .schema = MEAN_SCHEMA,
     .infer = infer_windows,
     .kernel = {[TD_CPU] = td_cpu_window_mean, [TD_CUDA] = td_cuda_window_mean},
     .backward = mean_backward},
    {.name = "window_mean_backward",
     .schema = MEAN_SCHEMA,
     .infer = infer_image,
     .kernel = {[TD_CPU] = td_cpu_window_mean_backward, [TD_CUDA] = td_cuda_window_mean_backward}},
};

TD_OP_TABLE(pooling, "Layers", ops);
