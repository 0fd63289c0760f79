#include "daemon/ops/layers/gemm.h"

#include <limits.h>
#include <string.h>

#include "daemon/ops/layers/blas_library.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/panels.h"
#include "daemon/ops/layers/vectors.h"

enum {
    SHORT_LINE = 32, /* BLAS is better with a matrix of shorter lines */
    /* The most multiplications in one part. They take some tens of milliseconds. */
    BLAS_WORK = 1 << 29,
    LOOPS_WORK = 1 << 24,
    VECTOR_WIDTH = 16, /* a shorter side is no quicker */
    PANEL_COLUMNS = 32,
};

/* How BLAS is to read a matrix. `leading` is 0 if it cannot. */
typedef struct layout {
    bool transposed;
    int leading;
} layout;

/* The step along a dimension of size 1 means nothing, and may be anything. */
static int leading_step(td_matrix matrix, int64_t rows, int64_t columns)
{
    int64_t step = rows == 1 ? columns : matrix.row_step;
    bool dense = columns == 1 || matrix.column_step == 1;
    return dense && step >= columns && step <= INT_MAX && rows <= INT_MAX ? (int)step : 0;
}

static layout layout_of(td_matrix matrix, int64_t rows, int64_t columns)
{
    int leading = leading_step(matrix, rows, columns);
    if (leading)
        return (layout){false, leading};
    /* NOLINTNEXTLINE(readability-suspicious-call-argument) */
    return (layout){true, leading_step(td_matrix_transposed(matrix), columns, rows)};
}

bool td_gemm_suits(td_matrix matrix, int64_t rows, int64_t columns)
{
    return layout_of(matrix, rows, columns).leading != 0;
}

/* Integers are multiplied as unsigned, so that they wrap. */
#define DEFINE_LOOPS(name, type)                                                         \
    static void name(const td_gemm *g)                                                   \
    {                                                                                    \
        typedef type element;                                                            \
        const element *left = g->left.data, *right = g->right.data;                      \
        const int64_t columns = g->columns, step = g->right.column_step;                 \
        for (int64_t row = 0; row < g->rows; row++) {                                    \
            element *out = (element *)g->out + row * g->out_step;                        \
            for (int64_t k = 0; k < g->depth; k++) {                                     \
                element factor = left[row * g->left.row_step + k * g->left.column_step]; \
                const element *from = right + k * g->right.row_step;                     \
                for (int64_t column = 0; column < columns; column++)                     \
                    out[column] += factor * from[column * step];                         \
            }                                                                            \
        }                                                                                \
    }
DEFINE_LOOPS(loops_f32, float)
DEFINE_LOOPS(loops_f64, double)
DEFINE_LOOPS(loops_i64, uint64_t)

/* Gives `out` the values that the product is to be added to. */
static void start_sums(const td_gemm *g)
{
    const size_t bytes = (size_t)g->columns * td_dtype_size(g->dtype);
    for (int64_t row = 0; row < g->rows && !g->accumulate; row++) {
        void *out = td_offset(g->out, g->dtype, row * g->out_step);
        if (g->bias)
            memcpy(out, g->bias, bytes);
        else
            memset(out, 0, bytes);
    }
}

/* With one row or column, packing the matrix as gemm does would cost more than the product. */
static void run_gemv(const td_blas_library *blas, const td_gemm *g)
{
    bool one_row = g->rows == 1;
    td_matrix matrix = one_row ? td_matrix_transposed(g->right) : g->left;
    td_matrix vector = one_row ? td_matrix_transposed(g->left) : g->right;
    int length = (int)(one_row ? g->columns : g->rows), depth = (int)g->depth;
    int vector_step = depth == 1 ? 1 : (int)vector.row_step;
    int out_step = one_row ? 1 : (int)g->out_step;
    layout at = layout_of(matrix, length, depth);
    enum CBLAS_ORDER order = at.transposed ? CblasColMajor : CblasRowMajor;

    /* Some versions multiply `out` by a beta of 0, which would keep a stray NaN. */
    start_sums(g);
    td_matrix_lines lines = {at.transposed ? depth : length,
                             at.transposed ? length : depth,
                             at.leading,
                             matrix.data,
                             vector.data,
                             g->out};
    const td_vector_loop_set *set = TD_SIMD_PICK(td_vector_loops);
    const td_vector_loops *loops = g->dtype == TD_FLOAT32 ? &set->f32 : &set->f64;
    if (vector_step == 1 && out_step == 1 && lines.length >= SHORT_LINE)
        (at.transposed ? loops->mix : loops->dot)(&lines);
    else if (g->dtype == TD_FLOAT32)
        blas->sgemv(order, CblasNoTrans, length, depth, 1, matrix.data, at.leading, vector.data,
                    vector_step, 1, g->out, out_step);
    else
        blas->dgemv(order, CblasNoTrans, length, depth, 1, matrix.data, at.leading, vector.data,
                    vector_step, 1, g->out, out_step);
}

static void run_gemm(const td_blas_library *blas, const td_gemm *g, layout left, layout right)
{
    enum CBLAS_TRANSPOSE left_way = left.transposed ? CblasTrans : CblasNoTrans;
    enum CBLAS_TRANSPOSE right_way = right.transposed ? CblasTrans : CblasNoTrans;
    int rows = (int)g->rows, columns = (int)g->columns, depth = (int)g->depth;
    bool adds = g->accumulate || g->bias;
    if (g->bias)
        start_sums(g);
    if (g->dtype == TD_FLOAT32)
        blas->sgemm(CblasRowMajor, left_way, right_way, rows, columns, depth, 1, g->left.data,
                    left.leading, g->right.data, right.leading, adds, g->out, (int)g->out_step);
    else
        blas->dgemm(CblasRowMajor, left_way, right_way, rows, columns, depth, 1, g->left.data,
                    left.leading, g->right.data, right.leading, adds, g->out, (int)g->out_step);
}

/* With AVX-512 these are quicker than BLAS, which packs both matrices and cannot add a bias. */
static bool suits_panels(const td_gemm *g)
{
    return g->dtype == TD_FLOAT32 && g->rows > 1 && g->columns >= PANEL_COLUMNS &&
           td_isa_best() == TD_ISA_AVX512;
}

static td_spaced_matrix spaced(td_matrix matrix)
{
    return (td_spaced_matrix){(float *)matrix.data, td_evenly_spaced(matrix.row_step),
                              td_evenly_spaced(matrix.column_step)};
}

static int64_t work_of(const td_gemm *g)
{
    int64_t area = td_times(TD_MAX(g->rows, VECTOR_WIDTH), TD_MAX(g->columns, VECTOR_WIDTH));
    return td_times(area, TD_MAX(g->depth, VECTOR_WIDTH));
}

/* Cuts the longest side. The cut depends on the sizes alone, and so does the rounding. */
static void halve(const td_gemm *g, td_gemm *first, td_gemm *second)
{
    int64_t longest = TD_MAX(g->depth, TD_MAX(g->rows, g->columns));
    int64_t half = longest / 2 / VECTOR_WIDTH * VECTOR_WIDTH;
    *first = *second = *g;
    if (longest == g->depth) {
        first->depth = half;
        second->depth -= half;
        second->left.data = td_offset(g->left.data, g->dtype, half * g->left.column_step);
        second->right.data = td_offset(g->right.data, g->dtype, half * g->right.row_step);
        second->accumulate = true;
        second->bias = NULL;
    } else if (longest == g->rows) {
        first->rows = half;
        second->rows -= half;
        second->left.data = td_offset(g->left.data, g->dtype, half * g->left.row_step);
        second->out = td_offset(g->out, g->dtype, half * g->out_step);
    } else {
        first->columns = half;
        second->columns -= half;
        second->right.data = td_offset(g->right.data, g->dtype, half * g->right.column_step);
        second->out = td_offset(g->out, g->dtype, half);
        second->bias = g->bias ? td_offset(g->bias, g->dtype, half) : NULL;
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): each level halves the work. */
void td_gemm_run(const td_runtime *runtime, const td_gemm *g)
{
    if (g->rows == 0 || g->columns == 0 || g->depth == 0) {
        start_sums(g);
        return;
    }
    const td_blas_library *blas = td_blas();
    layout left = layout_of(g->left, g->rows, g->depth);
    layout right = layout_of(g->right, g->depth, g->columns);
    bool by_loops =
        !blas || g->dtype == TD_INT64 || !left.leading || !right.leading || g->out_step > INT_MAX;
    if (work_of(g) > (by_loops ? LOOPS_WORK : BLAS_WORK)) {
        td_gemm halves[2];
        halve(g, &halves[0], &halves[1]);
        for (size_t i = 0; i < 2 && !td_runtime_cancelled(runtime); i++)
            td_gemm_run(runtime, &halves[i]);
    } else if (by_loops) {
        start_sums(g);
        (g->dtype == TD_INT64 ? loops_i64 : g->dtype == TD_FLOAT32 ? loops_f32 : loops_f64)(g);
    } else if (suits_panels(g)) {
        TD_SIMD_PICK(td_panel_loops)
            ->multiply(&(td_panel_product){g->rows, g->columns, g->depth, spaced(g->left),
                                           spaced(g->right), g->out, g->out_step, g->accumulate,
                                           g->bias, g->left.column_step != 1});
    } else {
        bool counted = td_blas_enter(td_runtime_threads(runtime));
        if (g->rows == 1 || g->columns == 1)
            run_gemv(blas, g);
        else
            run_gemm(blas, g, left, right);
        if (counted)
            td_blas_leave();
    }
}
