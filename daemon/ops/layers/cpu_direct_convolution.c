/* Each kernel is a product of panels.h, whose left matrix is the windows of a padded image. The
 * columns of the product are channels, so that small images fill vectors as well as large ones. */
#include "daemon/ops/layers/cpu_direct_convolution.h"

#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/panels.h"
#include "daemon/ops/layers/planes.h"

enum {
    FEWEST_COLUMNS = 16,
    MOST_PHASES = 16,
    MOST_GROWTH = 10, /* a padded plane has at most this many times the elements */
    TILE_COLUMNS = 128,
    TILE_ROWS = 576,
    ROW_MULTIPLE = 48, /* suits both the tiles of sums and the squares that are transposed */
    TILE_DEPTH = 3072, /* between two looks at whether the job is cancelled */
};

/* out = left @ right + bias, for each group. */
typedef struct product {
    int64_t rows, columns, depth, groups;
    td_spaced_matrix left, right, out;
    struct {
        int64_t left, right, out;
    } group_steps;
    const float *bias; /* for each group and column */
    int64_t parts;     /* of the depth; each has a result for every group */

    const td_runtime *runtime;
    int64_t tile_rows, tiles_down, tiles_across;
    float *sums; /* a tile for each thread */
} product;

static void multiply_tile(const product *p, int64_t result, int64_t row, int64_t column,
                          float *sums)
{
    const int64_t group = result % p->groups, part = result / p->groups;
    const int64_t begin = p->depth * part / p->parts, end = p->depth * (part + 1) / p->parts;
    const td_panel_loops *loops = TD_SIMD_PICK(td_panel_loops);
    const int64_t rows = TD_MIN(p->tile_rows, p->rows - row);
    const int64_t columns = TD_MIN(TILE_COLUMNS, p->columns - column);
    td_panel_product tile = {rows, columns, 0, p->left, p->right, sums, columns};
    td_spaced_matrix out = p->out;
    tile.left.data += group * p->group_steps.left;
    tile.right.data += group * p->group_steps.right;
    out.data += result * p->group_steps.out;
    tile.left.rows.first = out.rows.first = row;
    tile.right.columns.first = out.columns.first = column;
    tile.bias = p->bias ? p->bias + group * p->columns + column : NULL;
    for (int64_t row_at = 0; begin == end && row_at < rows * columns; row_at += columns)
        for (int64_t i = 0; i < columns; i++)
            sums[row_at + i] = tile.bias ? tile.bias[i] : 0;
    for (int64_t k = begin; k < end; k += TILE_DEPTH) {
        if (td_runtime_cancelled(p->runtime))
            return;
        tile.depth = TD_MIN(TILE_DEPTH, end - k);
        tile.left.columns.first = tile.right.rows.first = k;
        loops->multiply(&tile);
        tile.accumulate = true;
        tile.bias = NULL;
    }
    loops->scatter(&out, sums, rows, columns);
}

static void multiply_tiles(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const product *p = context;
    for (int64_t tile = begin; tile < end; tile++)
        multiply_tile(p, tile / p->tiles_across / p->tiles_down,
                      tile / p->tiles_across % p->tiles_down * p->tile_rows,
                      tile % p->tiles_across * TILE_COLUMNS,
                      p->sums + (int64_t)thread_index * p->tile_rows * TILE_COLUMNS);
}

static void multiply(td_scope *s, product p)
{
    if (p.rows == 0)
        return;
    int64_t share = td_divide_up(p.rows, td_divide_up(p.rows, TILE_ROWS));
    p.runtime = s->runtime;
    p.parts = TD_MAX(p.parts, 1);
    p.tile_rows = td_divide_up(share, ROW_MULTIPLE) * ROW_MULTIPLE;
    p.tiles_down = td_divide_up(p.rows, p.tile_rows);
    p.tiles_across = td_divide_up(p.columns, TILE_COLUMNS);
    td_mark mark = td_scope_mark(s);
    p.sums = td_scratch(s, (int64_t)td_runtime_threads(s->runtime) * p.tile_rows * TILE_COLUMNS,
                        sizeof(float));
    if (p.sums)
        td_parallel_for(s->runtime, p.parts * p.groups * p.tiles_down * p.tiles_across,
                        td_grain(td_times(p.tile_rows, p.depth + 1)), multiply_tiles, &p);
    td_scope_release(s, mark, 0, NULL);
}

/* The planes of a tensor, each within a border of zeros. */
typedef struct padded {
    const td_tensor *source;
    int64_t before[2], sizes[2];
    int64_t area;
    float *data;
} padded;

static void pad_lines(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const padded *p = context;
    const int64_t height = p->source->shape[2], width = p->source->shape[3];
    memset(p->data + begin * p->sizes[1], 0, (size_t)((end - begin) * p->sizes[1]) * sizeof(float));
    int64_t plane = begin / p->sizes[0], y = begin % p->sizes[0] - p->before[0];
    for (int64_t line = begin; line < end; line++) {
        if (y >= 0 && y < height)
            memcpy(p->data + line * p->sizes[1] + p->before[1],
                   (const float *)p->source->data + (plane * height + y) * width,
                   (size_t)width * sizeof(float));
        if (++y + p->before[0] == p->sizes[0]) {
            y = -p->before[0];
            plane++;
        }
    }
}

/* Returns false, and does nothing, if the border would be out of proportion. */
static bool pad(td_scope *s, padded *p)
{
    const int64_t planes = td_span(p->source, 0, 2), unpadded = td_span(p->source, 2, 4);
    p->area = td_times(p->sizes[0], p->sizes[1]);
    if (p->area / MOST_GROWTH >= unpadded)
        return false;
    if (p->area == unpadded) {
        p->data = p->source->data;
        return true;
    }
    p->data = td_scratch(s, td_times(planes, p->area), sizeof(float));
    if (p->data)
        td_parallel_for(s->runtime, planes * p->sizes[0], td_grain(p->sizes[1]), pad_lines, p);
    return true;
}

/* The sizes of a call. */
typedef struct convolution {
    td_window window;
    int64_t batch, groups, taps;
    int64_t channels, filters; /* of one group */
} convolution;

static convolution sizes_of(const td_application *app, const td_tensor *image,
                            const td_tensor *features)
{
    const td_window window = td_window_of(&app->args[3]);
    const int64_t groups = app->args[4].integer;
    return (convolution){window,
                         image->shape[0],
                         groups,
                         td_window_taps(&window),
                         image->shape[1] / groups,
                         features->shape[1] / groups};
}

static bool suits(const td_application *app, const convolution *c, int64_t columns)
{
    /* With a filter of one tap, a large image is already a matrix that is quick to multiply. */
    const td_axis *axes = c->window.axes;
    bool is_matrix = c->taps == 1 && axes[0].stride == 1 && axes[1].stride == 1 &&
                     td_image_area(&c->window) >= TILE_ROWS / 4;
    return app->results[0]->dtype == TD_FLOAT32 && td_isa_best() != TD_ISA_BASELINE &&
           c->batch > 0 && columns >= FEWEST_COLUMNS && !is_matrix;
}

/* The image as a matrix, with a row for each example and window, and a column for each channel of
 * the first group and tap. Returns whether there is one. */
static bool windows_of(td_scope *s, const convolution *c, const td_tensor *image,
                       td_spaced_matrix *windows)
{
    const td_axis *y = &c->window.axes[0], *x = &c->window.axes[1];
    padded p = {image, {y->padding, x->padding}, {td_axis_extent(y), td_axis_extent(x)}};
    if (!pad(s, &p))
        return false;
    *windows = (td_spaced_matrix){
        p.data,
        {{image->shape[1] * p.area, y->stride * p.sizes[1], x->stride}, {y->count, x->count}},
        {{p.area, y->dilation * p.sizes[1], x->dilation}, {y->kernel, x->kernel}}};
    return true;
}

/* The features as a matrix, with a row for each example and window and a column for each filter. */
static td_spaced_matrix features_of(const convolution *c, const td_tensor *features)
{
    const int64_t count = td_window_count(&c->window);
    return (td_spaced_matrix){
        features->data, {{features->shape[1] * count, 0, 1}, {1, count}}, td_evenly_spaced(count)};
}

/* The weight as a matrix, with a row for each channel and tap and a column for each filter. */
static td_spaced_matrix weight_of(const convolution *c, const td_tensor *weight)
{
    return (td_spaced_matrix){weight->data, td_evenly_spaced(1),
                              td_evenly_spaced(c->channels * c->taps)};
}

bool td_convolve_directly(td_scope *s, td_application *app)
{
    const convolution c = sizes_of(app, app->args[0].tensor, app->results[0]);
    const int64_t count = td_window_count(&c.window);
    product p = {c.batch * count,
                 c.filters,
                 c.channels * c.taps,
                 c.groups,
                 .right = weight_of(&c, app->args[1].tensor),
                 .out = features_of(&c, app->results[0]),
                 .bias = td_data_or_null(app->args[2].tensor)};
    if (!suits(app, &c, p.columns) || !windows_of(s, &c, app->args[0].tensor, &p.left))
        return false;
    p.group_steps.left = c.channels * p.left.columns.steps[0];
    p.group_steps.right = c.filters * p.depth;
    p.group_steps.out = c.filters * count;
    multiply(s, p);
    return true;
}

bool td_convolve_weight_directly(td_scope *s, td_application *app)
{
    const convolution c = sizes_of(app, app->args[0].tensor, app->args[1].tensor);
    const int64_t count = td_window_count(&c.window);
    td_spaced_matrix windows;
    if (!suits(app, &c, c.filters) || !windows_of(s, &c, app->args[0].tensor, &windows))
        return false;
    multiply(s, (product){c.channels * c.taps,
                          c.filters,
                          c.batch * count,
                          c.groups,
                          {windows.data, windows.columns, windows.rows},
                          features_of(&c, app->args[1].tensor),
                          weight_of(&c, app->results[0]),
                          {c.channels * windows.columns.steps[0], c.filters * count,
                           c.filters * c.channels * c.taps},
                          .parts = app->results[0]->shape[0]});
    return true;
}

/* Along one axis, the image's positions that are a whole number of strides after `first`. The same
 * taps reach them all: tap `tap + i * tap_step` reaches position number n from window
 * `window + n - i * window_step`. */
typedef struct phase {
    int64_t first, positions;
    int64_t taps, tap, tap_step, window, window_step;
} phase;

static phase phase_of(const td_axis *a, int64_t first)
{
    phase p = {first, td_divide_up(TD_MAX(a->size - first, 0), a->stride), .tap_step = 1};
    while (p.tap_step * a->dilation % a->stride != 0)
        p.tap_step++;
    while (p.tap < p.tap_step && (first + a->padding - p.tap * a->dilation) % a->stride != 0)
        p.tap++;
    if (p.tap == p.tap_step || p.tap >= a->kernel)
        return (phase){first, p.positions};
    p.taps = td_divide_up(a->kernel - p.tap, p.tap_step);
    p.window = (first + a->padding - p.tap * a->dilation) / a->stride;
    p.window_step = p.tap_step * a->dilation / a->stride;
    return p;
}

static void convolve_phase_back(td_scope *s, const td_application *app, const convolution *c,
                                const padded *features, phase y, phase x)
{
    const td_axis *down = &c->window.axes[0], *across = &c->window.axes[1];
    const int64_t area = td_image_area(&c->window), line = features->sizes[1];
    const td_spaced_matrix windows = {
        features->data + (features->before[0] + y.window) * line + features->before[1] + x.window,
        {{c->groups * c->filters * features->area, line, 1}, {y.positions, x.positions}},
        {{features->area, -y.window_step * line, -x.window_step}, {y.taps, x.taps}}};
    const td_spaced_matrix weight = {
        (float *)app->args[1].tensor->data + y.tap * across->kernel + x.tap,
        {{c->channels * c->taps, y.tap_step * across->kernel, x.tap_step}, {y.taps, x.taps}},
        td_evenly_spaced(c->taps)};
    const td_spaced_matrix image = {
        (float *)app->results[0]->data + y.first * across->size + x.first,
        {{c->groups * c->channels * area, down->stride * across->size, across->stride},
         {y.positions, x.positions}},
        td_evenly_spaced(area)};
    multiply(s, (product){c->batch * y.positions * x.positions,
                          c->channels,
                          c->filters * y.taps * x.taps,
                          c->groups,
                          windows,
                          weight,
                          image,
                          {c->filters * features->area, c->filters * c->channels * c->taps,
                           c->channels * area},
                          td_data_or_null(app->args[2].tensor)});
}

bool td_convolve_back_directly(td_scope *s, td_application *app)
{
    const convolution c = sizes_of(app, app->results[0], app->args[0].tensor);
    const td_axis *axes = c.window.axes;
    padded features = {app->args[0].tensor};
    for (int i = 0; i < 2; i++) {
        const td_axis *a = &axes[i];
        features.before[i] = TD_MAX(td_axis_reach(a) - 1 - a->padding, 0) / a->stride;
        features.sizes[i] =
            features.before[i] + TD_MAX(a->count, (a->size - 1 + a->padding) / a->stride + 1);
    }
    if (!suits(app, &c, c.channels) || td_times(axes[0].stride, axes[1].stride) > MOST_PHASES ||
        !pad(s, &features))
        return false;
    for (int64_t y = 0; y < axes[0].stride; y++)
        for (int64_t x = 0; x < axes[1].stride && !td_failed(s); x++)
            convolve_phase_back(s, app, &c, &features, phase_of(&axes[0], y),
                                phase_of(&axes[1], x));
    return true;
}
