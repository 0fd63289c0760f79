/* Batches of matrix products, cut into tiles for the executor threads. */
#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/fold.h"
#include "daemon/ops/layers/gemm.h"
#include "daemon/ops/layers/kernels.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/narrow.h"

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
    /* With few rows: the elements of a narrow matrix that are worth a tile, and that need another.
     */
    LEAST_NARROW_TILE = 1 << 15,
    MOST_NARROW_TILE = 1 << 20,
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
    matrix.data = (const char *)matrix.data + td_dtype_bytes(x->dtype, (uint64_t)offset);
    return matrix;
}

/* Whether the elements that one sum takes from `right` lie side by side. A narrow matrix has either
 * that or contiguous rows. */
static bool runs_inward(const product *p)
{
    return (last_matrix(p->right).column_step == 1) == p->transposed;
}

static void multiply_narrow(const product *p, const td_gemm *g)
{
    bool inward = runs_inward(p);
    int64_t step = inward ? g->right.column_step : g->right.row_step;
    td_narrow_run(p->runtime, td_isa_best(),
                  &(td_narrow_product){p->right->dtype, inward, g->rows, g->columns, g->depth,
                                       g->left.data, g->right.data, g->out, g->left.row_step,
                                       (int64_t)td_dtype_bytes(p->right->dtype, (uint64_t)step),
                                       g->out_step, g->accumulate, g->bias});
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
        int64_t corner = column * right.column_step + inward * right.row_step;
        right.data = (const char *)right.data + td_dtype_bytes(p->right->dtype, (uint64_t)corner);
        int64_t place = layer * p->out->count + (item * p->rows + row) * p->columns + column;
        td_gemm gemm = {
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
        };
        if (p->right->dtype == dtype)
            td_gemm_run(p->runtime, &gemm);
        else
            multiply_narrow(p, &gemm);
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

/* The length that cuts a side into so many parts, or a few less, in whole blocks. */
static int64_t share_of(int64_t side, int64_t parts)
{
    int64_t blocks = td_divide_up(td_divide_up(side, parts), TD_BLOCK_ELEMENTS);
    return TD_MIN(side, blocks * TD_BLOCK_ELEMENTS);
}

/* With few rows the cut changes no value, so each thread can get an equal share of the matrix. With
 * many, an even number of tiles keeps at least two threads equally busy. */
static void cut_narrow(product *p)
{
    if (p->rows <= TD_FEW_ROWS) {
        int64_t elements = p->columns * p->depth, threads = (int64_t)td_runtime_threads(p->runtime);
        int64_t each = runs_inward(p) ? td_divide_up(elements, threads * MOST_NARROW_TILE) : 1;
        p->tile_columns =
            share_of(p->columns, TD_MIN(threads * each, td_divide_up(elements, LEAST_NARROW_TILE)));
    } else if (tile_work(p) > TILE_WORK) {
        p->tile_rows = share_of(p->rows, td_divide_up(p->rows, TD_AMX_ROWS));
        p->tile_columns = share_of(p->columns, 2 * td_divide_up(p->columns, 2L * TD_AMX_COLUMNS));
    }
}

/* Every number of threads must give the same bits, so what rounds depends on the operands alone. */
static void choose_tiles(product *p, int64_t batch)
{
    p->tile_rows = p->rows;
    p->tile_columns = p->columns;
    p->tile_depth = p->depth;
    if (td_is_narrow(p->right->dtype))
        cut_narrow(p);
    else if (p->rows == 1 || p->columns == 1)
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

/* Gives the operands the dtypes and layouts that the kernels read. A narrow `right` stays narrow.
 */
static void prepare(td_scope *s, product *p)
{
    if (!td_is_narrow(p->right->dtype)) {
        p->left = readable(s, p->left);
        p->right = readable(s, p->right);
        return;
    }
    p->left = td_widen(s, p->left);
    if (!td_failed(s) && last_matrix(p->left).column_step != 1)
        p->left = td_contiguous(s, p->left);
    td_matrix right = last_matrix(p->right);
    if (right.column_step != 1 && right.row_step != 1)
        p->right = td_contiguous(s, p->right);
}

/* A matrix times a column is that column, as a row, times the transposed matrix. */
static void turn_round(td_scope *s, product *p)
{
    td_tensor *matrix = p->left;
    p->left = p->transposed ? p->right : td_swapped(s, p->right, -1, -2);
    p->right = matrix;
    p->transposed = true;
    p->columns = p->rows;
    p->rows = 1;
}

void td_cpu_matrix_product(td_scope *s, td_application *app)
{
    td_tensor *result = app->results[0], *bias = td_widen(s, app->args[2].tensor);
    td_dtype dtype = td_compute_dtype(result->dtype);
    product p = {
        .runtime = s->runtime,
        .left = app->args[0].tensor,
        .right = app->args[1].tensor,
        .out = dtype == result->dtype ? result
                                      : td_new(s, dtype, result->rank, result->shape, TD_HOST),
        .transposed = app->args[3].integer,
        .rows = td_size_from_end(result, -2),
        .columns = td_size_from_end(result, -1),
        .depth = td_size_from_end(app->args[0].tensor, -1),
    };
    if (p.columns == 1 && !bias && td_is_narrow(p.left->dtype) && p.left->dtype == p.right->dtype)
        turn_round(s, &p);
    if (!td_failed(s))
        prepare(s, &p);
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
