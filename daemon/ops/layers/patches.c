/* Ops that cut images into patches, or put them together again. They only move elements. */
#include <inttypes.h>

#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/window.h"

/* The arguments are kernel_size, dilation, padding and stride. */
static td_window read_window(td_scope *s, const td_arg *a, const int64_t sizes[2])
{
    td_window window = {0};
    for (int i = 0; i < 2; i++) {
        td_axis *axis = &window.axes[i];
        axis->size = sizes[i];
        axis->kernel = td_axis_setting(s, "kernel_size", &a[0], i, 1);
        axis->dilation = td_axis_setting(s, "dilation", &a[1], i, 1);
        axis->padding = td_axis_setting(s, "padding", &a[2], i, 0);
        axis->stride = td_axis_setting(s, "stride", &a[3], i, 1);
        (void)TD_CHECK(s, td_axis_fit(axis, false),
                       "a patch spans %" PRId64 ", but the image has only %" PRId64
                       " with its padding",
                       td_axis_reach(axis), axis->size + 2 * axis->padding);
    }
    return window;
}

/* Where each tap of each patch lies in the flattened, padded image. The taps vary slowest. */
static td_tensor *patch_positions(td_scope *s, const td_window *w, td_device device)
{
    const td_axis *down = &w->axes[0], *across = &w->axes[1];
    td_tensor *rows = td_reshaped(s, td_swapped(s, td_axis_taps(s, down, device), 0, 1),
                                  TD_INTS(down->kernel, 1, down->count, 1));
    td_tensor *columns = td_reshaped(s, td_swapped(s, td_axis_taps(s, across, device), 0, 1),
                                     TD_INTS(across->kernel, 1, across->count));
    return td_do(s, "flatten", td_add(s, td_mul(s, rows, td_axis_extent(across)), columns));
}

static td_tensor *unfold(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    int rank = input->rank;
    TD_REQUIRE(s, (rank == 3 || rank == 4) && td_span(input, rank - 3, rank) > 0,
               "input has shape %s, but must be [batch,channels,height,width] or "
               "[channels,height,width], and only its batch may be empty",
               TD_SHAPE(input));
    int64_t sizes[] = {td_axis_size(s, input, rank - 2), td_axis_size(s, input, rank - 1)};
    td_window w = read_window(s, &app->args[1], sizes);
    td_tensor *x = td_do(s, "flatten", td_axes_pad(s, input, rank - 2, 2, w.axes), -2);
    x = td_do(s, "index_select", x, -1, patch_positions(s, &w, app->device));
    x = td_do(s, "unflatten", x, -1, TD_INTS(w.axes[0].kernel * w.axes[1].kernel, -1));
    return td_do(s, "flatten", x, -3, -2);
}

static td_tensor *fold(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    int rank = input->rank;
    TD_REQUIRE(s, (rank == 2 || rank == 3) && td_span(input, rank - 2, rank) > 0,
               "input has shape %s, but must be [batch,values,patches] or [values,patches], and "
               "only its batch may be empty",
               TD_SHAPE(input));
    int64_t sizes[2];
    for (int i = 0; i < 2; i++)
        sizes[i] = td_axis_setting(s, "output_size", &app->args[1], i, 0);
    td_window w = read_window(s, &app->args[2], sizes);
    int64_t taps = w.axes[0].kernel * w.axes[1].kernel, channels = input->shape[rank - 2] / taps;
    int64_t patches = td_times(w.axes[0].count, w.axes[1].count);
    TD_REQUIRE(s, input->shape[rank - 2] % taps == 0 && input->shape[rank - 1] == patches,
               "input has shape %s, but needs a multiple of %" PRId64 " values for each of %" PRId64
               " patches",
               TD_SHAPE(input), taps, patches);

    int64_t shape[] = {input->shape[0], channels, td_axis_extent(&w.axes[0]),
                       td_axis_extent(&w.axes[1])};
    td_tensor *x = td_do(s, "unflatten", input, -2, TD_INTS(channels, taps));
    x = td_add_at(s, td_ints((size_t)rank + 1, shape + 3 - rank), rank - 1,
                  patch_positions(s, &w, app->device), td_do(s, "flatten", x, -2));
    return td_axes_crop(s, x, rank - 1, 2, w.axes);
}

static td_tensor *unfold_dim(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    td_tensor *x = input->rank ? input : td_do(s, "unsqueeze", input, 0);
    int dim = td_dim(s, app->args[1].integer, x->rank);
    td_axis axis = {x->shape[dim], .kernel = app->args[2].integer, .stride = app->args[3].integer,
                    .dilation = 1};
    TD_REQUIRE(s, axis.kernel >= 0 && axis.kernel <= axis.size,
               "size is %" PRId64 ", but must be from 0 to %" PRId64, axis.kernel, axis.size);
    TD_REQUIRE(s, axis.stride > 0, "step %" PRId64 " is not positive", axis.stride);
    axis.count = input->rank ? (td_axis_size(s, x, dim) - axis.kernel) / axis.stride + 1 : 1;
    x = td_do(s, "index_select", x, dim, td_do(s, "flatten", td_axis_taps(s, &axis, app->device)));
    if (input->rank == 0)
        return x;
    x = td_do(s, "unflatten", x, dim, TD_INTS(axis.count, axis.kernel));
    int64_t order[TD_MAX_RANK];
    for (int d = 0; d < x->rank; d++)
        order[d] = d == x->rank - 1 ? dim + 1 : d + (d > dim);
    return td_do(s, "permute", x, td_ints((size_t)x->rank, order));
}

static bool check_shuffle(td_scope *s, const td_tensor *input, int64_t factor)
{
    return TD_CHECK(s, input->rank >= 3,
                    "input has shape %s, but must be [...,channels,height,width]",
                    TD_SHAPE(input)) &&
           TD_CHECK(s, factor > 0, "the factor %" PRId64 " is not positive", factor);
}

/* Views the last three dimensions as the five `parts`, reorders those, and merges them again. */
static td_tensor *shuffle(td_scope *s, td_tensor *input, const int64_t parts[5], td_arg order,
                          const int64_t merged[3])
{
    int leading = input->rank - 3;
    int64_t shape[TD_MAX_RANK];
    for (int d = 0; d < input->rank; d++)
        shape[d] = d < leading ? input->shape[d] : merged[d - leading];
    td_tensor *x = td_reshaped(
        s, input,
        TD_INTS(td_span(input, 0, leading), parts[0], parts[1], parts[2], parts[3], parts[4]));
    return td_reshaped(s, td_do(s, "permute", x, order), td_ints((size_t)input->rank, shape));
}

static td_tensor *pixel_shuffle(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    int64_t factor = app->args[1].integer;
    if (!check_shuffle(s, input, factor))
        return &s->placeholder;
    const int64_t *size = input->shape + input->rank - 3;
    int64_t area = td_times(factor, factor), channels = size[0] / area;
    TD_REQUIRE(s, size[0] % area == 0,
               "%" PRId64 " channels are not a multiple of the square of %" PRId64, size[0],
               factor);
    return shuffle(s, input, (int64_t[]){channels, factor, factor, size[1], size[2]},
                   TD_INTS(0, 1, 4, 2, 5, 3),
                   (int64_t[]){channels, td_times(size[1], factor), td_times(size[2], factor)});
}

static td_tensor *pixel_unshuffle(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    int64_t factor = app->args[1].integer;
    if (!check_shuffle(s, input, factor))
        return &s->placeholder;
    const int64_t *size = input->shape + input->rank - 3;
    int64_t height = size[1] / factor, width = size[2] / factor;
    TD_REQUIRE(s, size[1] % factor == 0 && size[2] % factor == 0,
               "the height and width of input %s are not multiples of %" PRId64, TD_SHAPE(input),
               factor);
    return shuffle(s, input, (int64_t[]){size[0], height, factor, width, factor},
                   TD_INTS(0, 1, 3, 5, 2, 4),
                   (int64_t[]){td_times(size[0], td_times(factor, factor)), height, width});
}

#define WINDOW "int[2] kernel_size, int[2] dilation=1, int[2] padding=0, int[2] stride=1) -> Tensor"

static const td_op ops[] = {
    {.name = "unfold",
     .schema = "(Tensor input, " WINDOW,
     .summary = "Each patch of an image as a column, as torch.nn.functional.unfold gives them. "
                "Tensor.unfold is unfold_dim.",
     .compose = unfold,
     .samples = "f[2,2,3,3] 2; f[1,4,5] [2,3] [2,1] [1,0] [1,2]; f[0,1,2,2] 1"},
    {.name = "fold",
     .schema = "(Tensor input, int[2] output_size, " WINDOW,
     .summary =
         "Puts the columns that unfold gives back in their places, and adds where they meet.",
     .compose = fold,
     .samples = "f[2,8,4] 3 2; f[6,8] [4,5] [2,3] [2,1] [1,0] [1,2]; f[0,1,4] 2 1"},
    {.name = "unfold_dim",
     .schema = "(Tensor input, int dimension, int size, int step) -> Tensor",
     .summary = "Tensor.unfold: windows along a dimension, with their elements in a new last one.",
     .compose = unfold_dim,
     .samples = "f[7] 0 3 2; f[2,4,3] 1 2 1; f[] 0 1 1; f[2] -1 0 1"},
    {.name = "pixel_shuffle",
     .schema = "(Tensor input, int upscale_factor) -> Tensor",
     .summary = "Enlarges images by spreading groups of channels over squares of pixels.",
     .compose = pixel_shuffle,
     .work = td_work_inputs,
     .samples = "f[2,8,1,2] 2; f[4,2,1] 2; f[0,1,1,1] 1"},
    {.name = "pixel_unshuffle",
     .schema = "(Tensor input, int downscale_factor) -> Tensor",
     .summary = "The inverse of pixel_shuffle.",
     .compose = pixel_unshuffle,
     .work = td_work_inputs,
     .samples = "f[2,2,2,4] 2; f[1,3,3] 3"},
};

TD_OP_TABLE(patches, "Layers", ops);
