/* The vectorised loops, one table for each instruction set. */
#pragma once

#include "daemon/ops/cpu/isa.h"
#include "daemon/ops/pointwise.h"

enum {
    TD_LOOP_STEP = 32,     /* a loop's count is a multiple of this */
    TD_BLOCK_BYTES = 4096, /* of one operand at a time, so that all stay in the first cache */
};

typedef struct td_block_buffer {
    _Alignas(64) char bytes[TD_BLOCK_BYTES];
} td_block_buffer;

/* Applies a formula to contiguous operands. `out` may be one of them. To `bypass` the cache, it
 * must be aligned to 64 bytes; see td_outgrows_cache(). */
typedef void td_loop(int64_t count, void *out, const void *const *operands, bool bypass);

/* Folds each of some contiguous rows into one element, in an order that only the length decides. */
typedef void td_fold(int64_t rows, int64_t length, void *out, const void *elements);

typedef struct td_loops {
    struct {
        td_loop *apply;
        size_t operands;
    } formulas[TD_FORMULA_END];
    td_fold *sum, *product, *maximum, *minimum;
} td_loops;

TD_SIMD_DECLARE(const td_loops, td_loops_f32);
TD_SIMD_DECLARE(const td_loops, td_loops_f64);
TD_SIMD_DECLARE(const td_loops, td_loops_i64);

static inline const td_loops *td_loops_for(td_isa isa, td_dtype compute)
{
    if (compute == TD_INT64)
        return TD_SIMD_FOR(isa, td_loops_i64);
    return compute == TD_FLOAT64 ? TD_SIMD_FOR(isa, td_loops_f64) : TD_SIMD_FOR(isa, td_loops_f32);
}

/* By source and target. The compute dtypes convert to each other and to bool; any other pair may
 * be NULL. */
typedef struct td_conversions {
    td_conversion *direct[TD_DTYPE_END][TD_DTYPE_END];
} td_conversions;

TD_SIMD_DECLARE(const td_conversions, td_conversions);
