/* Any convolution, as matrix products. The image is unfolded a patch at a time, so that scratch
 * memory is small and stays in the cache. Each task owns the part of the result that it adds to. */
#include "daemon/ops/layers/cpu_direct_convolution.h"
#include "daemon/ops/layers/gemm.h"
#include "daemon/ops/layers/kernels.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/planes.h"

/* Limits of an unfolded patch. One window of one channel is always allowed. */
enum {
    PATCH_ROWS = 384,
    PATCH_ELEMENTS = 1 << 17,
    VECTOR_WIDTH = 16,
};

typedef struct convolution {
    const td_runtime *runtime;
    td_window window;
    td_dtype dtype;
    const td_plane_loops *loops;
    void *image, *weight, *features;
    const void *bias;
    int64_t batch, groups, parts;
    int64_t channels, filters; /* of one group */
    int64_t block_channels, blocks;
    int64_t tile_size[2], tiles_across, tiles;
    bool direct; /* the image is its own unfolded matrix */
    void *scratch;
    int64_t scratch_size; /* for each thread */
} convolution;

/* One matrix product's operands: features = weight @ matrix. */
typedef struct piece {
    td_patch patch;
    int64_t rows, columns; /* of the unfolded matrix */
    void *image;
    td_matrix weight, matrix, features;
} piece;

/* `slab` counts the groups of all the examples. */
static piece piece_at(const convolution *c, int64_t slab, int64_t block, int64_t tile,
                      size_t thread_index)
{
    const td_window *w = &c->window;
    int64_t taps = td_window_taps(w), channel = block * c->block_channels;
    piece p = {{w, TD_MIN(c->block_channels, c->channels - channel),
                .first = {tile / c->tiles_across * c->tile_size[0],
                          tile % c->tiles_across * c->tile_size[1]}}};
    for (int i = 0; i < 2; i++)
        p.patch.count[i] = TD_MIN(c->tile_size[i], w->axes[i].count - p.patch.first[i]);
    p.rows = p.patch.channels * taps;
    p.columns = p.patch.count[0] * p.patch.count[1];

    int64_t place = p.patch.first[0] * w->axes[1].count + p.patch.first[1];
    int64_t in_weight = (slab % c->groups * c->filters * c->channels + channel) * taps;
    int64_t in_features = slab * c->filters * td_window_count(w) + place;
    p.image = td_offset(c->image, c->dtype, (slab * c->channels + channel) * td_image_area(w));
    p.weight = (td_matrix){td_offset(c->weight, c->dtype, in_weight), c->channels * taps, 1};
    p.features = (td_matrix){td_offset(c->features, c->dtype, in_features), td_window_count(w), 1};
    if (c->direct)
        p.matrix = (td_matrix){td_offset(p.image, c->dtype, place), td_image_area(w), 1};
    else
        p.matrix = (td_matrix){
            td_offset(c->scratch, c->dtype, (int64_t)thread_index * c->scratch_size), p.columns, 1};
    return p;
}

static void unfold(const convolution *c, const piece *p, td_poll *poll)
{
    if (!c->direct)
        c->loops->unfold(&p->patch, p->image, (void *)p->matrix.data, poll);
}

/* Starts each of `count` rows at its bias, from `first` on, or at 0 if there is none. */
static void start_rows(const convolution *c, td_matrix rows, int64_t count, int64_t length,
                       int64_t first, td_poll *poll)
{
    static const int64_t zero = 0;
    TD_POLLED_FOR(poll, i, 0, count)
        c->loops->fill(td_offset(rows.data, c->dtype, i * rows.row_step), length,
                       c->bias ? td_offset(c->bias, c->dtype, first + i) : &zero, poll);
}

static void forward_tasks(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const convolution *c = context;
    td_poll poll = {c->runtime};
    for (int64_t task = begin; task < end; task++) {
        int64_t slab = task / c->tiles;
        for (int64_t block = 0; block < c->blocks && !td_runtime_cancelled(c->runtime); block++) {
            piece p = piece_at(c, slab, block, task % c->tiles, thread_index);
            if (block == 0)
                start_rows(c, p.features, c->filters, p.columns, slab % c->groups * c->filters,
                           &poll);
            unfold(c, &p, &poll);
            td_gemm_run(c->runtime,
                        &(td_gemm){c->dtype, c->filters, p.columns, p.rows, p.weight, p.matrix,
                                   (void *)p.features.data, p.features.row_step, true});
        }
    }
}

static void back_tasks(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const convolution *c = context;
    td_poll poll = {c->runtime};
    const int64_t area = td_image_area(&c->window);
    for (int64_t task = begin; task < end; task++) {
        int64_t slab = task / c->blocks, block = task % c->blocks;
        for (int64_t tile = 0; tile < c->tiles && !td_runtime_cancelled(c->runtime); tile++) {
            piece p = piece_at(c, slab, block, tile, thread_index);
            if (tile == 0)
                start_rows(c, (td_matrix){p.image, area, 1}, p.patch.channels, area,
                           slab % c->groups * c->channels + block * c->block_channels, &poll);
            td_gemm_run(c->runtime,
                        &(td_gemm){c->dtype, p.rows, p.columns, c->filters,
                                   td_matrix_transposed(p.weight), p.features,
                                   (void *)p.matrix.data, p.matrix.row_step, c->direct});
            if (!c->direct)
                c->loops->fold(&p.patch, (void *)p.matrix.data, p.image, &poll);
        }
    }
}

/* A part of the result sums over every `parts`-th example. */
static void weight_tasks(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const convolution *c = context;
    td_poll poll = {c->runtime};
    const int64_t part_size = c->groups * c->filters * c->channels * td_window_taps(&c->window);
    for (int64_t task = begin; task < end; task++) {
        int64_t first = task / c->blocks, part = first / c->groups;
        for (int64_t slab = first; slab < c->batch * c->groups; slab += c->parts * c->groups) {
            for (int64_t tile = 0; tile < c->tiles; tile++) {
                if (td_runtime_cancelled(c->runtime))
                    return;
                piece p = piece_at(c, slab, task % c->blocks, tile, thread_index);
                unfold(c, &p, &poll);
                td_gemm_run(c->runtime,
                            &(td_gemm){c->dtype, c->filters, p.rows, p.columns, p.features,
                                       td_matrix_transposed(p.matrix),
                                       td_offset(p.weight.data, c->dtype, part * part_size),
                                       p.weight.row_step, slab != first || tile > 0});
            }
        }
    }
}

/* The size of the fewest equal pieces of `count` that are each at most `limit`. */
static int64_t even_share(int64_t count, int64_t limit)
{
    return td_divide_up(count, td_divide_up(count, TD_MAX(limit, 1)));
}

/* A tile is whole lines of windows or a piece of one line, so its features are contiguous. */
static void choose_patches(convolution *c)
{
    const td_axis *axes = c->window.axes;
    int64_t taps = td_window_taps(&c->window);
    c->block_channels = even_share(c->channels, PATCH_ROWS / taps);
    c->blocks = td_divide_up(c->channels, c->block_channels);
    int64_t rows = c->block_channels * taps, windows = PATCH_ELEMENTS / rows;
    c->tile_size[1] = even_share(axes[1].count, windows);
    c->tile_size[0] = even_share(axes[0].count, windows / axes[1].count);
    c->tiles_across = td_divide_up(axes[1].count, c->tile_size[1]);
    c->tiles = c->tiles_across * td_divide_up(axes[0].count, c->tile_size[0]);
    c->direct = taps == 1;
    for (int i = 0; i < 2; i++)
        c->direct &= axes[i].stride == 1 && axes[i].padding == 0 && axes[i].size == axes[i].count;
    c->scratch_size = c->direct ? 0 : rows * c->tile_size[0] * c->tile_size[1];
}

static convolution plan(td_scope *s, const td_application *app, const td_tensor *image,
                        const td_tensor *weight, const td_tensor *features)
{
    int64_t groups = app->args[4].integer;
    convolution c = {
        .runtime = s->runtime,
        .window = td_window_of(&app->args[3]),
        .dtype = image->dtype,
        .loops = td_plane_loops_for(image->dtype),
        .image = image->data,
        .weight = weight->data,
        .features = features->data,
        .bias = td_data_or_null(app->args[2].tensor),
        .batch = image->shape[0],
        .groups = groups,
        .channels = image->shape[1] / groups,
        .filters = features->shape[1] / groups,
    };
    choose_patches(&c);
    int64_t thread_count = (int64_t)td_runtime_threads(s->runtime);
    c.scratch = td_scratch(s, td_times(c.scratch_size, thread_count), td_dtype_size(c.dtype));
    return c;
}

/* Runs tasks that each work on that many patches. */
static void run(td_scope *s, convolution *c, int64_t tasks, int64_t patches, td_piece *work)
{
    int64_t elements =
        c->block_channels * td_window_taps(&c->window) * c->tile_size[0] * c->tile_size[1];
    int64_t each = td_times(td_times(elements, patches), 1 + c->filters / VECTOR_WIDTH);
    if (!td_failed(s))
        td_parallel_for(s->runtime, tasks, td_grain(each), work, c);
}

void td_cpu_convolve(td_scope *s, td_application *app)
{
    if (td_convolve_directly(s, app))
        return;
    convolution c = plan(s, app, app->args[0].tensor, app->args[1].tensor, app->results[0]);
    run(s, &c, c.batch * c.groups * c.tiles, c.blocks, forward_tasks);
}

void td_cpu_convolve_back(td_scope *s, td_application *app)
{
    if (td_convolve_back_directly(s, app))
        return;
    convolution c = plan(s, app, app->results[0], app->args[1].tensor, app->args[0].tensor);
    run(s, &c, c.batch * c.groups * c.blocks, c.tiles, back_tasks);
}

void td_cpu_convolve_weight(td_scope *s, td_application *app)
{
    if (td_convolve_weight_directly(s, app))
        return;
    convolution c = plan(s, app, app->args[0].tensor, app->results[0], app->args[1].tensor);
    c.parts = app->results[0]->shape[0];
    run(s, &c, c.parts * c.groups * c.blocks, c.batch / c.parts * c.tiles, weight_tasks);
}
