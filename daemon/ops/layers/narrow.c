#include "daemon/ops/layers/narrow.h"

#include <string.h>

#include "daemon/ops/layers/gemm.h"

enum {
    /* A part of a product with few rows. It takes some milliseconds at most. */
    FEW_ELEMENTS = 1 << 22,
    MIXED_SUMS = 1 << 12, /* these stay in the first cache */
    /* A widened part of the matrix stays in the second cache. */
    WIDENED_DEPTH = 384,
    WIDENED_COLUMNS = 256,
};

typedef void multiplier(const td_runtime *runtime, td_isa isa, const td_narrow_product *p);

/* Hands over parts of at most those sizes, which are whole blocks along the lines. */
static void in_parts(const td_runtime *runtime, td_isa isa, const td_narrow_product *p,
                     td_narrow_product most, multiplier *multiply)
{
    for (int64_t row = 0; row < p->rows; row += most.rows)
        for (int64_t column = 0; column < p->columns; column += most.columns)
            for (int64_t k = 0; k < p->depth; k += most.depth) {
                if ((row || column || k) && td_runtime_cancelled(runtime))
                    return;
                td_narrow_product part = *p;
                part.rows = TD_MIN(most.rows, p->rows - row);
                part.columns = TD_MIN(most.columns, p->columns - column);
                part.depth = TD_MIN(most.depth, p->depth - k);
                part.left += row * p->left_step + k;
                part.right = td_narrow_at(p, k, column);
                part.out += row * p->out_step + column;
                part.accumulate |= k > 0;
                part.bias = p->bias && k == 0 ? p->bias + column : NULL;
                multiply(runtime, isa, &part);
            }
}

static void multiply_few(const td_runtime *runtime, td_isa isa, const td_narrow_product *p)
{
    const size_t bytes = (size_t)p->columns * sizeof(float);
    for (int64_t row = 0; row < p->rows && !p->accumulate; row++) {
        if (p->bias)
            memcpy(p->out + row * p->out_step, p->bias, bytes);
        else
            memset(p->out + row * p->out_step, 0, bytes);
    }
#ifdef __x86_64__
    if (isa == TD_ISA_AVX512 && td_vnni_add_product(p))
        return;
#endif
    TD_SIMD_FOR(isa, td_narrow_loops)->add_product(p);
}

static __attribute__((noinline)) void multiply_widened(const td_runtime *runtime, td_isa isa,
                                                       const td_narrow_product *p)
{
    _Alignas(64) float widened[WIDENED_DEPTH * WIDENED_COLUMNS];
    TD_SIMD_FOR(isa, td_narrow_loops)->widen(p, widened);
    td_matrix right = {widened, p->transposed ? 1 : p->columns, p->transposed ? p->depth : 1};
    td_matrix left = {p->left, p->left_step, 1};
    td_gemm_run(runtime, &(td_gemm){TD_FLOAT32, p->rows, p->columns, p->depth, left, right, p->out,
                                    p->out_step, p->accumulate, p->bias});
}

static void multiply_many(const td_runtime *runtime, td_isa isa, const td_narrow_product *p)
{
#ifdef __x86_64__
    if (isa == TD_ISA_AVX512 && !p->accumulate && td_amx_multiply(runtime, p))
        return;
#endif
    td_narrow_product most = {.rows = p->rows, .columns = WIDENED_COLUMNS, .depth = WIDENED_DEPTH};
    in_parts(runtime, isa, p, most, multiply_widened);
}

void td_narrow_run(const td_runtime *runtime, td_isa isa, const td_narrow_product *p)
{
    if (p->rows > TD_FEW_ROWS) {
        td_narrow_product most = {
            .rows = TD_AMX_ROWS, .columns = TD_AMX_COLUMNS, .depth = p->depth};
        in_parts(runtime, isa, p, most, multiply_many);
        return;
    }
    td_narrow_product most = {.rows = p->rows};
    if (p->transposed) {
        most.depth = TD_MIN(p->depth, TD_FEW_DEPTH);
        most.columns = FEW_ELEMENTS / most.depth;
    } else {
        most.columns = MIXED_SUMS / p->rows / TD_BLOCK_ELEMENTS * TD_BLOCK_ELEMENTS;
        most.depth = FEW_ELEMENTS / MIXED_SUMS;
    }
    in_parts(runtime, isa, p, most, multiply_few);
}
