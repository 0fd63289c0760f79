/* Reading images at places that a grid of coordinates gives. */
#include "daemon/ops/layers/layers.h"

typedef enum sampling_mode {
    BILINEAR,
    NEAREST,
    BICUBIC,
} sampling_mode;

typedef enum sampling_padding {
    ZEROS,
    BORDER,
    REFLECTION,
} sampling_padding;

enum {
    MAX_DIMS = 3,
    MAX_TAPS = 4,
};

/* The sampling of one dimension. Each point mixes a few pixels along it, its taps. */
typedef struct sampled_axis {
    sampling_mode mode;
    sampling_padding padding;
    bool align_corners;
    int64_t size, stride; /* the stride is in the flattened image, with its border of zeros */
    int taps;
    td_tensor *offsets[MAX_TAPS], *weights[MAX_TAPS]; /* each is [batch,1,points] */
} sampled_axis;

/* Folds a coordinate back between the outer pixels' centres, or without align_corners edges. */
static td_tensor *reflect(td_scope *s, const sampled_axis *axis, td_tensor *x)
{
    double margin = axis->align_corners ? 0 : 0.5;
    double period = 2 * ((double)axis->size - 1 + 2 * margin);
    if (period == 0)
        return x;
    x = td_do(s, "fmod", td_do(s, "abs", td_add(s, x, margin)), period);
    return td_sub(s, td_do(s, "minimum", x, td_sub(s, period, x)), margin);
}

/* hardtanh gives the outer pixels' centres no gradient, as PyTorch does here. */
static td_tensor *bring_inside(td_scope *s, const sampled_axis *axis, td_tensor *x)
{
    if (axis->padding == ZEROS)
        return x;
    if (axis->padding == REFLECTION)
        x = reflect(s, axis, x);
    return td_do(s, "hardtanh", td_do(s, "nan_to_num", x), 0, axis->size - 1);
}

/* Adds a tap at whole coordinates. All that are outside read the border of zeros. */
static void add_tap(td_scope *s, sampled_axis *axis, td_tensor *pixel, td_tensor *weight)
{
    int64_t border = axis->padding == ZEROS;
    pixel = td_do(s, "clamp", td_do(s, "nan_to_num", pixel, -1), -1, axis->size);
    pixel = td_do(s, "clamp", td_add(s, td_cast(s, pixel, TD_INT64), border), 0,
                  axis->size - 1 + 2 * border);
    axis->offsets[axis->taps] = td_mul(s, pixel, axis->stride);
    axis->weights[axis->taps++] = weight;
}

/* Keys' cubic convolution kernel with a = -0.75, at a distance of t, or if `outer` of 1 + t. */
static td_tensor *cubic(td_scope *s, td_tensor *t, bool outer)
{
    if (outer)
        return td_mul(s, td_mul(s, t, -0.75), td_do(s, "square", td_sub(s, t, 1)));
    return td_add(s, td_mul(s, td_sub(s, td_mul(s, t, 1.25), 2.25), td_do(s, "square", t)), 1);
}

/* `x` goes from -1 to 1 across the image. */
static void find_taps(td_scope *s, sampled_axis *axis, td_tensor *x)
{
    x = td_mul(s, td_add(s, x, 1), (double)(axis->size - axis->align_corners) / 2);
    if (!axis->align_corners)
        x = td_sub(s, x, 0.5);
    if (axis->mode != BICUBIC)
        x = bring_inside(s, axis, x);
    if (axis->mode == NEAREST) {
        /* The weight is 1, and gives the grid a gradient of 0. */
        add_tap(s, axis, td_do(s, "round", td_detach(s, x)),
                td_where(s, td_number(s, td_bool(false)), x, 1));
        return;
    }
    td_tensor *before = td_do(s, "floor", td_detach(s, x));
    td_tensor *past = td_sub(s, x, before), *rest = td_sub(s, 1, past);
    if (axis->mode == BILINEAR) {
        add_tap(s, axis, before, rest);
        add_tap(s, axis, td_add(s, before, 1), past);
        return;
    }
    for (int t = 0; t < MAX_TAPS; t++)
        add_tap(s, axis, bring_inside(s, axis, td_add(s, before, t - 1)),
                cubic(s, t < 2 ? past : rest, t == 0 || t == 3));
}

/* Adds up each combination of the axes' taps, from an image of [batch,channels,pixels]. */
static td_tensor *mix_taps(td_scope *s, td_tensor *image, const sampled_axis *axes, int dims)
{
    int taps = axes[0].taps, combinations = taps * taps * (dims == 3 ? taps : 1);
    td_mark mark = td_scope_mark(s);
    td_tensor *sum = NULL;
    for (int c = 0; c < combinations; c++) {
        td_tensor *offset = axes[0].offsets[c % taps], *weight = axes[0].weights[c % taps];
        for (int i = 1, rest = c / taps; i < dims; i++, rest /= taps) {
            offset = td_add(s, offset, axes[i].offsets[rest % taps]);
            weight = td_mul(s, weight, axes[i].weights[rest % taps]);
        }
        td_tensor *picked =
            td_do(s, "gather", image, 2, td_do(s, "expand", offset, -1, image->shape[1], -1));
        sum = sum ? td_do(s, "addcmul", sum, picked, weight) : td_mul(s, picked, weight);
        td_scope_release(s, mark, 1, &sum);
    }
    return sum;
}

static bool check_sampling(td_scope *s, const td_tensor *input, const td_tensor *grid,
                           sampling_mode mode)
{
    int rank = input->rank;
    return TD_CHECK(s, (rank == 4 || rank == 5) && td_span(input, 2, rank) > 0,
                    "input has shape %s, but needs a batch, channels and 2 or 3 dimensions that "
                    "are not empty",
                    TD_SHAPE(input)) &&
           TD_CHECK(s,
                    grid->rank == rank && grid->shape[0] == input->shape[0] &&
                        grid->shape[rank - 1] == rank - 2,
                    "grid has shape %s, but input %s needs [batch,%sheight,width,%d]",
                    TD_SHAPE(grid), TD_SHAPE(input), rank == 5 ? "depth," : "", rank - 2) &&
           TD_CHECK(s, mode != BICUBIC || rank == 4,
                    "mode bicubic needs 4 dimensions, but input has shape %s", TD_SHAPE(input)) &&
           td_check_floating(s, "input", input->dtype) && td_check_same_dtype(s, input, grid);
}

static td_tensor *grid_sample(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    td_tensor *input = a[0].tensor, *grid = a[1].tensor;
    sampled_axis common = {
        (sampling_mode)td_choice(s, "mode", a[2].string, "bilinear|nearest|bicubic"),
        (sampling_padding)td_choice(s, "padding_mode", a[3].string, "zeros|border|reflection"),
        a[4].integer,
    };
    if (!check_sampling(s, input, grid, common.mode))
        return &s->placeholder;
    int dims = input->rank - 2;
    td_tensor *image = td_widen(s, input);
    if (common.padding == ZEROS)
        image = td_do(s, "pad", image, td_ints(2 * (size_t)dims, (int64_t[]){1, 1, 1, 1, 1, 1}));
    td_arg points = TD_INTS(grid->shape[0], 1, td_span(grid, 1, dims + 1), dims);
    td_results coordinates = td_do_all(s, "unbind", td_reshaped(s, td_widen(s, grid), points), 3);

    /* The first coordinate is along the last dimension. */
    sampled_axis axes[MAX_DIMS] = {common, common, common};
    for (int i = 0; i < dims; i++) {
        axes[i].size = input->shape[input->rank - 1 - i];
        axes[i].stride = td_span(image, image->rank - i, image->rank);
        find_taps(s, &axes[i], coordinates.at[i]);
    }
    td_tensor *mixed = mix_taps(s, td_do(s, "flatten", image, 2), axes, dims);
    return td_cast(s, td_do(s, "unflatten", mixed, 2, td_ints((size_t)dims, grid->shape + 1)),
                   input->dtype);
}

static td_tensor *affine_grid(td_scope *s, td_application *app)
{
    td_tensor *theta = app->args[0].tensor;
    td_arg size = app->args[1];
    bool sound = size.count == 4 || size.count == 5;
    for (size_t i = 0; sound && i < size.count; i++)
        sound = size.ints[i] > 0;
    TD_REQUIRE(s, sound, "size is %s, but must be 4 or 5 positive numbers",
               td_shape_text(size.count, size.ints).text);
    int dims = (int)size.count - 2;
    TD_REQUIRE(s, td_has_shape(theta, TD_INTS(size.ints[0], dims, dims + 1)),
               "theta has shape %s, but size %s needs [batch,%d,%d]", TD_SHAPE(theta),
               td_shape_text(size.count, size.ints).text, dims, dims + 1);
    td_check_floating(s, "theta", theta->dtype);

    /* Each column of theta, as [batch,1,1,dims] or [batch,1,1,1,dims]. */
    int64_t shape[] = {size.ints[0], 1, 1, 1, 1, 1};
    shape[dims + 1] = dims;
    shape[dims + 2] = dims + 1;
    td_tensor *wide = td_reshaped(s, td_widen(s, theta), td_ints((size_t)dims + 3, shape));
    td_results columns = td_do_all(s, "unbind", wide, -1);
    td_tensor *grid = columns.at[dims];
    for (int i = 0; i < dims; i++) {
        int64_t count = size.ints[dims + 1 - i];
        double end = app->args[2].integer && count > 1 ? 1 : 1 - 1 / (double)count;
        td_tensor *line = td_do(s, "linspace", -end, end, count, TD_KEY("device", app->device),
                                TD_KEY("dtype", td_dtype_arg(wide->dtype)));
        line = td_reshaped(s, line, td_ints((size_t)i + 2, (int64_t[]){count, 1, 1, 1}));
        grid = td_do(s, "addcmul", grid, line, columns.at[i]);
    }
    return td_cast(s, grid, theta->dtype);
}

static const td_op ops[] = {
    {.name = "grid_sample",
     .schema = "(Tensor input, Tensor grid, str mode='bilinear', str padding_mode='zeros', "
               "bool? align_corners=None) -> Tensor",
     .summary = "Reads images at a grid's coordinates, which go from -1 to 1. The other modes are "
                "nearest and bicubic, and the other paddings border and reflection.",
     .compose = grid_sample,
     .samples = "f[2,2,3,4] f[2,2,2,2]; f[1,2,2,3] f[1,3,1,2] nearest border true;"
                "f[1,1,3,3] f[1,2,2,2] bicubic reflection;"
                "f[1,1,2,3,2] f[1,1,2,2,3] bilinear reflection true; f[0,1,2,2] f[0,1,1,2]"},
    {.name = "affine_grid",
     .schema = "(Tensor theta, int[] size, bool? align_corners=None) -> Tensor",
     .summary = "The grid with which grid_sample applies a batch of affine maps.",
     .compose = affine_grid,
     .samples = "f[2,2,3] [2,1,2,4]; f[1,3,4] [1,1,2,1,3] true"},
};

TD_OP_TABLE(sampling, "Layers", ops);
