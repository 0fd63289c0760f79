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

/* The windows of a call. One dimension is taken as two, with an image of one row. Three are pooled
 * in two steps: each plane, and then the depth, with the pooled planes as the rows of one image. */
typedef struct pooling {
    int dims;
    td_tensor *input;
    td_axis axes[3]; /* the last `dims` are the call's */
} pooling;

static pooling open_pooling(const td_application *app)
{
    return (pooling){td_dims_of(app), app->args[0].tensor, {[1] = td_axis_unchanged(1)}};
}

static td_axis *axis_of(pooling *p, int i)
{
    return &p->axes[3 - p->dims + i];
}

static bool check_input(td_scope *s, const pooling *p)
{
    static const char *const names[] = {"length", "height,width", "depth,height,width"};
    const td_tensor *input = p->input;
    return TD_CHECK(s, input->rank == p->dims + 1 || input->rank == p->dims + 2,
                    "input has shape %s, but must be [batch,channels,%s] or [channels,%s]",
                    TD_SHAPE(input), names[p->dims - 1], names[p->dims - 1]) &&
           TD_CHECK(s, td_span(input, input->rank - p->dims, input->rank) > 0,
                    "input has shape %s, whose images are empty", TD_SHAPE(input));
}

/* The arguments start with input, kernel_size, stride and padding. */
static pooling read_sliding(td_scope *s, const td_application *app, const td_arg *dilation,
                            bool ceil)
{
    const td_arg *a = app->args;
    pooling p = open_pooling(app);
    for (int i = 0; i < p.dims && check_input(s, &p); i++) {
        td_axis *axis = axis_of(&p, i);
        axis->size = td_axis_size(s, p.input, p.input->rank - p.dims + i);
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
                       td_axis_reach(axis), TD_SHAPE(p.input), axis->size + 2 * axis->padding);
    }
    return p;
}

/* The arguments start with input and output_size. */
static pooling read_adaptive(td_scope *s, const td_application *app)
{
    const td_arg *sizes = &app->args[1];
    pooling p = open_pooling(app);
    td_check_floating(s, "input", p.input->dtype);
    for (int i = 0; i < p.dims; i++) {
        td_axis *axis = axis_of(&p, i);
        *axis = (td_axis){.size = td_size_from_end(p.input, i - p.dims)};
        bool kept = sizes->kind == TD_ARG_SOME_INTS && sizes->ints[i] == TD_NO_INT;
        axis->count = kept ? axis->size : td_axis_setting(s, "output_size", sizes, i, 0);
        (void)TD_CHECK(s, td_times(axis->size, axis->count) < INT64_MAX, "shape %s is too large",
                       TD_SHAPE(p.input));
    }
    return p;
}

static td_window plane_window(const pooling *p)
{
    return (td_window){.axes = {p->axes[1], p->axes[2]}};
}

static td_window depth_window(const pooling *p)
{
    return (td_window){
        .axes = {p->axes[0], td_axis_unchanged(td_times(p->axes[1].count, p->axes[2].count))}};
}

static td_tensor *as_planes(td_scope *s, const pooling *p, td_tensor *x)
{
    return td_widen(s, p->dims == 1 ? td_do(s, "unsqueeze", x, -2) : x);
}

/* Gives the result of the last step the call's own dimensions. */
static td_tensor *from_planes(td_scope *s, const pooling *p, td_tensor *x)
{
    if (p->dims == 3)
        return td_do(s, "unflatten", x, -1, TD_INTS(p->axes[1].count, p->axes[2].count));
    return p->dims == 1 ? td_do(s, "squeeze", x, -2) : x;
}

/* Joins the places that the two steps found. Either is -1 if its window missed the image. */
static td_tensor *places_in_volume(td_scope *s, const pooling *p, td_tensor *in_plane,
                                   td_tensor *in_depth)
{
    td_tensor *row = td_do(s, "flatten", td_do(s, "clamp", in_depth, 0), -2);
    td_tensor *place = td_do(s, "gather", td_do(s, "flatten", in_plane, -3), -1, row);
    place = td_reshaped(s, place, td_shape_of(in_depth));
    td_tensor *plane =
        td_do(s, "floor_divide", in_depth, TD_MAX(td_size_from_end(in_depth, -1), 1));
    td_tensor *missed = td_do(s, "lt", td_do(s, "minimum", place, in_depth), 0);
    return td_where(s, missed, -1,
                    td_add(s, td_mul(s, plane, p->axes[1].size * p->axes[2].size), place));
}

/* Gives the maxima of `x`, and if `places` is not NULL, where they are. */
static td_tensor *window_maxima(td_scope *s, const pooling *p, td_tensor *x, td_tensor **places)
{
    td_window planes = plane_window(p), depth = depth_window(p);
    td_results found = td_do_all(s, "window_max", as_planes(s, p, x), td_window_arg(&planes));
    td_tensor *at = found.at[1];
    if (p->dims == 3) {
        found =
            td_do_all(s, "window_max", td_do(s, "flatten", found.at[0], -2), td_window_arg(&depth));
        if (places && !td_failed(s))
            at = places_in_volume(s, p, at, found.at[1]);
    }
    if (places)
        *places = from_planes(s, p, at);
    return td_cast(s, from_planes(s, p, found.at[0]), p->input->dtype);
}

static td_tensor *max_pool(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    pooling p = read_sliding(s, app, &a[4], a[5].integer);
    TD_REQUIRE(s, p.input->dtype != TD_BOOL, "input is bool");
    td_tensor *places = NULL;
    td_yield(s, app, window_maxima(s, &p, p.input, a[6].integer ? &places : NULL));
    return places;
}

/* Makes an adaptive axis a sliding one. Unless its windows share the image evenly, that takes an
 * image in which they lie side by side, each filled up with its last element. This then gives
 * the positions of that image's elements, and otherwise NULL. */
static td_tensor *even_out(td_scope *s, td_axis *axis, td_device device)
{
    int64_t size = axis->size, count = axis->count, parts = TD_MAX(count, 1);
    bool even = count > 0 && size % count == 0;
    int64_t kernel = even ? size / count : TD_MIN(size / parts + 2, size);
    *axis = (td_axis){td_times(count, kernel), count, kernel, kernel, .dilation = 1};
    if (even)
        return NULL;
    td_tensor *scaled = td_mul(s, td_do(s, "arange", count, TD_KEY("device", device)), size);
    scaled = td_do(s, "unsqueeze", scaled, 1);
    td_tensor *first = td_do(s, "floor_divide", scaled, parts);
    td_tensor *last = td_do(s, "floor_divide", td_add(s, scaled, size - 1), parts);
    td_tensor *taps = td_add(s, first, td_do(s, "arange", kernel, TD_KEY("device", device)));
    return td_do(s, "flatten", td_do(s, "minimum", taps, last));
}

/* Takes places in the image that even_out() made back to the input. */
static td_tensor *places_in_input(td_scope *s, pooling *p, td_tensor *const *positions,
                                  td_tensor *places)
{
    const td_tensor *input = p->input;
    td_tensor *rest = td_do(s, "flatten", places), *sum = NULL;
    for (int i = p->dims; i-- > 0;) {
        int64_t size = TD_MAX(axis_of(p, i)->size, 1);
        td_tensor *along = td_do(s, "remainder", rest, size);
        rest = td_do(s, "floor_divide", rest, size);
        if (positions[i])
            along = td_do(s, "index_select", positions[i], 0, along);
        along = td_mul(s, along, td_span(input, input->rank - p->dims + i + 1, input->rank));
        sum = sum ? td_add(s, sum, along) : along;
    }
    return td_reshaped(s, sum, td_shape_of(places));
}

static td_tensor *adaptive_max_pool(td_scope *s, td_application *app)
{
    pooling p = read_adaptive(s, app);
    if (!check_input(s, &p))
        return &s->placeholder;
    td_tensor *x = p.input, *positions[3] = {0}, *places = NULL;
    for (int i = 0; i < p.dims; i++) {
        positions[i] = even_out(s, axis_of(&p, i), app->device);
        if (positions[i])
            x = td_do(s, "index_select", x, i - p.dims, positions[i]);
    }
    td_yield(s, app, window_maxima(s, &p, x, app->args[2].integer ? &places : NULL));
    return places ? places_in_input(s, &p, positions, places) : NULL;
}

/* What each window of a plane divides its sum by, as one vector. */
static td_tensor *plane_divisors(td_scope *s, const pooling *p, bool count_padding)
{
    td_tensor *weights[2];
    for (int i = 0; i < 2; i++) {
        const td_axis *axis = &p->axes[1 + i];
        td_tensor *line = td_new(s, TD_INT64, 1, &axis->count, TD_HOST);
        for (int64_t w = 0; w < axis->count && !td_stopped(s); w++)
            ((int64_t *)line->data)[w] = td_stretch_of(axis, w, count_padding).weight;
        weights[i] = td_move(s, line, TD_INT64, p->input->device);
    }
    return td_do(s, "flatten", td_do(s, "outer", weights[0], weights[1]));
}

static td_tensor *window_means(td_scope *s, const pooling *p, bool count_padding, int64_t divisor)
{
    td_window planes = plane_window(p), depth = depth_window(p);
    /* Integers are rounded by each division, so none may come before the last sum. */
    bool only_sums = p->dims == 3 && (divisor || p->input->dtype == TD_INT64);
    td_tensor *x = td_do(s, "window_mean", as_planes(s, p, p->input), td_window_arg(&planes),
                         count_padding, only_sums ? 1 : divisor);
    if (p->dims == 3)
        x = td_do(s, "window_mean", td_do(s, "flatten", x, -2), td_window_arg(&depth),
                  count_padding, divisor);
    if (only_sums && !divisor)
        x = td_do(s, "trunc_divide", x, plane_divisors(s, p, count_padding));
    return td_cast(s, from_planes(s, p, x), p->input->dtype);
}

static td_tensor *avg_pool(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    pooling p = read_sliding(s, app, NULL, a[4].integer);
    td_arg divisor = p.dims > 1 ? a[6] : TD_NONE;
    if (p.input->dtype != TD_INT64)
        td_check_floating(s, "input", p.input->dtype);
    TD_REQUIRE(s, divisor.kind == TD_ARG_NONE || divisor.integer != 0, "divisor_override is 0");
    return window_means(s, &p, a[5].integer, divisor.integer);
}

static td_tensor *adaptive_avg_pool(td_scope *s, td_application *app)
{
    pooling p = read_adaptive(s, app);
    bool whole = p.input->rank >= p.dims;
    for (int i = 0; i < p.dims; i++)
        whole &= axis_of(&p, i)->count == 1;
    if (whole)
        return td_do(s, "mean", p.input, td_ints((size_t)p.dims, (int64_t[]){-1, -2, -3}),
                     td_bool(true));
    check_input(s, &p);
    return window_means(s, &p, false, 0);
}

#define WINDOW(n) \
    "(Tensor input, int[" #n "] kernel_size, int[" #n "]? stride=None, int[" #n "] padding=0, "
#define MAX_POOL(n)                                                                             \
    .schema =                                                                                   \
        WINDOW(n) "int[" #n                                                                     \
                  "] dilation=1, bool ceil_mode=False, bool return_indices=False) -> Tensor[]", \
    TD_IN_DIMS(max_pool, n)
#define AVG_POOL(n, divisor)                                                                       \
    .schema = WINDOW(n) "bool ceil_mode=False, bool count_include_pad=True" divisor ") -> Tensor", \
    TD_IN_DIMS(avg_pool, n)
#define DIVISOR ", int? divisor_override=None"
#define ADAPTIVE_MAX(sizes) \
    "(Tensor input, " sizes " output_size, bool return_indices=False) -> Tensor[]"
#define MEAN_SCHEMA "(Tensor input, int[] window, bool count_padding, int divisor) -> Tensor"

static const td_op ops[] = {
    {.name = "max_pool1d",
     .summary = "max_pool2d for signals.",
     MAX_POOL(1),
     .samples = "f[2,2,5] 2; f[2,7] 3 2 1 2 true true"},
    {.name = "max_pool2d",
     .summary = "The largest value in each window, and with return_indices its place in the image.",
     MAX_POOL(2),
     .samples = "f[2,2,4,4] 2; f[2,5,4] [3,2] [2,1] 1 [1,2] true; f[1,3,3] 2 1 return_indices=true;"
                "f[0,1,2,2] 2"},
    {.name = "max_pool3d",
     .summary = "max_pool2d for volumes.",
     MAX_POOL(3),
     .samples = "f[2,1,4,2,4] 2; f[1,4,3,3] [2,3,2] [2,1,2] 1 [2,1,1] true true;"
                "f[0,1,2,2,2] 2 return_indices=true"},
    {.name = "avg_pool1d",
     .summary = "avg_pool2d for signals.",
     AVG_POOL(1, ""),
     .samples = "f[2,2,5] 2; f[2,6] 3 2 1 true false"},
    {.name = "avg_pool2d",
     .summary = "The mean of each window.",
     AVG_POOL(2, DIVISOR),
     .samples = "f[2,2,4,4] 2; f[2,5,4] [3,2] [2,1] 1 true false; f[1,4,4] 3 2 1 true;"
                "f[1,3,3] 2 1 divisor_override=3"},
    {.name = "avg_pool3d",
     .summary = "avg_pool2d for volumes.",
     AVG_POOL(3, DIVISOR),
     .samples = "f[2,1,4,2,4] 2; f[1,4,3,3] [3,2,2] [2,1,2] 1 true false;"
                "f[1,2,3,2] 2 1 divisor_override=3"},
    {.name = "adaptive_avg_pool1d",
     .schema = "(Tensor input, int[1] output_size) -> Tensor",
     .summary = "adaptive_avg_pool2d for signals.",
     TD_IN_DIMS(adaptive_avg_pool, 1),
     .samples = "f[2,5] 3; f[2,2,3] 1"},
    {.name = "adaptive_avg_pool2d",
     .schema = "(Tensor input, int?[2] output_size) -> Tensor",
     .summary = "The means of windows that share each image evenly, to give a chosen size. "
                "A null keeps the input's.",
     TD_IN_DIMS(adaptive_avg_pool, 2),
     .samples = "f[2,5,4] [3,2]; f[1,2,2,3] 4; f[2,2,3,3] 1; f[1,2,2] 0"},
    {.name = "adaptive_avg_pool3d",
     .schema = "(Tensor input, int?[3] output_size) -> Tensor",
     .summary = "adaptive_avg_pool2d for volumes.",
     TD_IN_DIMS(adaptive_avg_pool, 3),
     .samples = "f[1,5,2,3] [3,3,2]; f[2,1,2,2,2] 1; f[1,2,2,2] [2,0,1]"},
    {.name = "adaptive_max_pool1d",
     .schema = ADAPTIVE_MAX("int[1]"),
     .summary = "adaptive_max_pool2d for signals.",
     TD_IN_DIMS(adaptive_max_pool, 1),
     .samples = "f[2,5] 3 true; f[2,2,4] 2"},
    {.name = "adaptive_max_pool2d",
     .schema = ADAPTIVE_MAX("int?[2]"),
     .summary = "The largest values in the windows of adaptive_avg_pool2d, and with return_indices "
                "their places.",
     TD_IN_DIMS(adaptive_max_pool, 2),
     .samples = "f[2,5,4] [3,2] true; f[1,2,2,3] 4; f[2,2,3,3] 1; f[1,2,2] 0 true"},
    {.name = "adaptive_max_pool3d",
     .schema = ADAPTIVE_MAX("int?[3]"),
     .summary = "adaptive_max_pool2d for volumes.",
     TD_IN_DIMS(adaptive_max_pool, 3),
     .samples = "f[1,5,2,3] [3,1,2] true; f[1,2,2,2] [2,0,1] true"},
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
