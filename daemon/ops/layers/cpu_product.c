/* Batches of matrix products, cut into tiles for the executor threads. */
#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/fold.h"
#include "daemon/ops/layers/gemm.h"
#include "daemon/ops/layers/kernels.h"
#include "daemon/ops/layers/layers.h"

enum {
    TILE_WORK = 1 << 23, /* multiplications that are not worth splitting */
    FEW_TILES = 4,
    SHORT_SIDE = 64, /* no tile is cut shorter than this, */
    /* nor than these once there are a few: each tile packs its operands anew */
    LONG_ROWS = 512,
    LONG_COLUMNS = 192,
    VECTOR_WIDTH = 16,     /* fewer rows or columns than this are no quicker */
    VECTOR_TILE = 1 << 17, /* elements of a matrix that multiplies a vector */
    LONG_LINE = 4096,      /* so much of such a product stays in the first cache */
};

typedef struct product {
    const td_runtime *runtime;
    td_tensor *left, *right, *out;
    const void *bias_row; /* if the bias is one contiguous row */
    bool transposed, accumulate;
    int64_t rows, columns, depth;
    int64_t tile_rows, tile_columns, tiles_down, tiles_across;
    int64_t tile_depth, layers; /* each layer of tiles has a result of its own, and they add up */
    td_tensor *layered;
} product;

static td_matrix last_matrix(const td_tensor *x)
{
    return (td_matrix){x->data, x->strides[x->rank - 2], x->strides[x->rank - 1]};
}

/* The operand's part in one item of the batch, to which it is broadcast. */
static td_matrix matrix_at(const td_tensor *x, const td_tensor *out, int64_t item)
{
    int64_t offset = 0;
    for (int back = 3; back <= x->rank; back++) {
        int64_t size = out->shape[out->rank - back];
        if (x->shape[x->rank - back] != 1)
            offset += item % size * x->strides[x->rank - back];
        item /= size;
    }
    td_matrix matrix = last_matrix(x);
    matrix.data = td_offset(matrix.data, x->dtype, offset);
    return matrix;
}

static void multiply_tiles(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const product *p = context;
    td_dtype dtype = p->out->dtype;
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t item = tile / p->tiles_across / p->tiles_down / p->layers;
        int64_t layer = tile / p->tiles_across / p->tiles_down % p->layers;
        int64_t inward = layer * p->tile_depth;
        int64_t row = tile / p->tiles_across % p->tiles_down * p->tile_rows;
        int64_t column = tile % p->tiles_across * p->tile_columns;
        td_matrix left = matrix_at(p->left, p->out, item);
        td_matrix right = matrix_at(p->right, p->out, item);
        if (p->transposed)
            right = td_matrix_transposed(right);
        left.data = td_offset(left.data, dtype, row * left.row_step + inward * left.column_step);
        right.data =
            td_offset(right.data, dtype, column * right.column_step + inward * right.row_step);
        int64_t place = layer * p->out->count + (item * p->rows + row) * p->columns + column;
        td_gemm_run(
            p->runtime,
            &(td_gemm){
                .dtype = dtype,
                .rows = TD_MIN(p->tile_rows, p->rows - row),
                .columns = TD_MIN(p->tile_columns, p->columns - column),
                .depth = TD_MIN(p->tile_depth, p->depth - inward),
                .left = left,
                .right = right,
                .out = td_offset(p->layered->data, dtype, place),
                .out_step = p->columns,
                .accumulate = p->accumulate && layer == 0,
                .bias = p->bias_row && layer == 0 ? td_offset(p->bias_row, dtype, column) : NULL,
            });
    }
}

static int64_t tile_work(const product *p)
{
    int64_t area =
        td_times(TD_MAX(p->tile_rows, VECTOR_WIDTH), TD_MAX(p->tile_columns, VECTOR_WIDTH));
    return td_times(area, p->tile_depth);
}

static void cut_matrices(product *p, int64_t batch)
{
    for (int64_t tiles = batch; tile_work(p) > TILE_WORK; tiles *= 2) {
        bool down = p->tile_rows / 2 >= (tiles < FEW_TILES ? SHORT_SIDE : LONG_ROWS);
        bool across = p->tile_columns / 2 >= (tiles < FEW_TILES ? SHORT_SIDE : LONG_COLUMNS);
        if (across && (!down || p->tile_columns * 2 >= p->tile_rows))
            p->tile_columns =
                td_divide_up(td_divide_up(p->tile_columns, 2), SHORT_SIDE) * SHORT_SIDE;
        else if (down)
            p->tile_rows = td_divide_up(td_divide_up(p->tile_rows, 2), VECTOR_WIDTH) * VECTOR_WIDTH;
        else
            break;
    }
}

/* With a vector nothing is packed, so tiles can be many. Each is a stretch of the matrix's memory,
 * even if that cuts the sums. */
static void cut_for_vector(product *p)
{
    bool one_row = p->rows == 1;
    int64_t *side = one_row ? &p->tile_columns : &p->tile_rows;
    td_matrix matrix = last_matrix(one_row ? p->right : p->left);
    int64_t depth_step = one_row && !p->transposed ? matrix.row_step : matrix.column_step;
    if (depth_step == 1) {
        *side = TD_MIN(*side, TD_MAX(VECTOR_TILE / p->depth, VECTOR_WIDTH));
        return;
    }
    *side = td_divide_up(*side, td_divide_up(*side, LONG_LINE));
    p->tile_depth = TD_MIN(p->depth, TD_MAX(VECTOR_TILE / *side, SHORT_SIDE));
}

/* The tiles depend on the operands alone, so that every number of threads gives the same bits. */
static void choose_tiles(product *p, int64_t batch)
{
    p->tile_rows = p->rows;
    p->tile_columns = p->columns;
    p->tile_depth = p->depth;
    if (p->rows == 1 || p->columns == 1)
        cut_for_vector(p);
    else
        cut_matrices(p, batch);
    p->tiles_down = td_divide_up(p->rows, p->tile_rows);
    p->tiles_across = td_divide_up(p->columns, p->tile_columns);
    p->layers = td_divide_up(p->depth, p->tile_depth);
}

static void multiply(td_scope *s, product *p, td_tensor *bias)
{
    td_tensor *out = p->out;
    int64_t batch = td_span(out, 0, out->rank - 2);
    choose_tiles(p, batch);
    td_tensor *first = p->layered = out;
    if (p->layers > 1) {
        p->layered = td_new(s, out->dtype, 2, (int64_t[]){p->layers, out->count}, TD_HOST);
        first = td_view(s, p->layered, out->rank, out->shape, out->strides, 0);
    }
    if (td_failed(s))
        return;
    if (bias && bias->dtype == out->dtype && bias->count == p->columns &&
        td_size_from_end(bias, -1) == p->columns && td_tensor_is_contiguous(bias))
        p->bias_row = bias->data;
    p->accumulate = bias && !p->bias_row;
    if (p->accumulate)
        td_cpu_copy(s->runtime, first, bias);
    td_parallel_for(s->runtime, batch * p->layers * p->tiles_down * p->tiles_across,
                    td_grain(tile_work(p) / VECTOR_WIDTH), multiply_tiles, p);
    if (p->layers > 1)
        td_cpu_fold(s, TD_FORMULA_plus, p->layered, 1, out);
}

static td_tensor *readable(td_scope *s, td_tensor *x)
{
    x = td_widen(s, x);
    if (td_failed(s) ||
        td_gemm_suits(last_matrix(x), td_size_from_end(x, -2), td_size_from_end(x, -1)))
        return x;
    return td_contiguous(s, x);
}

void td_cpu_matrix_product(td_scope *s, td_application *app)
{
    td_tensor *result = app->results[0], *bias = app->args[2].tensor;
    td_dtype dtype = td_compute_dtype(result->dtype);
    product p = {
        .runtime = s->runtime,
        .left = readable(s, app->args[0].tensor),
        .right = readable(s, app->args[1].tensor),
        .out = dtype == result->dtype ? result
                                      : td_new(s, dtype, result->rank, result->shape, TD_HOST),
        .transposed = app->args[3].integer,
        .rows = td_size_from_end(result, -2),
        .columns = td_size_from_end(result, -1),
        .depth = td_size_from_end(app->args[0].tensor, -1),
    };
    if (td_failed(s))
        return;
    if (p.depth > 0)
        multiply(s, &p, bias);
    else if (bias)
        td_cpu_copy(s->runtime, p.out, bias);
    else
        td_copy_into(s, p.out, td_number(s, td_int(0)));
    if (p.out != result && !td_failed(s))
        td_cpu_copy(s->runtime, result, p.out);
}
