/* Products of float32 matrices whose elements may lie in any regular pattern. The windows of an
 * image are such a matrix, so a convolution needs no unfolded copy. The right matrix is packed into
 * panels, a block at a time, and the left is read where it lies. */
#pragma once

#include "daemon/ops/cpu/isa.h"

/* Where the rows, or the columns, of a matrix lie. Their numbers are counted like the digits of a
 * three-digit number, with `counts` values in each of the last two. Steps are in elements. */
typedef struct td_spacing {
    int64_t steps[3], counts[2];
    int64_t first; /* the number of the matrix's row or column 0 */
} td_spacing;

static inline td_spacing td_evenly_spaced(int64_t step)
{
    return (td_spacing){{0, 0, step}, {1, INT64_MAX}};
}

typedef struct td_spaced_matrix {
    float *data;
    td_spacing rows, columns;
} td_spaced_matrix;

/* Only in `left` may a later row or column lie before an earlier one. */
typedef struct td_panel_product {
    int64_t rows, columns, depth; /* none is 0 */
    td_spaced_matrix left, right;
    float *out; /* row-major */
    int64_t out_step;
    bool accumulate;
    const float *bias; /* NULL, or a row that is added to each */
    /* For a transposed matrix, which read in place would take a cache line for each element. Its
     * rows must be in order. */
    bool packs_left;
} td_panel_product;

typedef struct td_panel_loops {
    /* It takes 512 KiB of stack, and does not ask whether its job is cancelled. */
    void (*multiply)(const td_panel_product *product);
    /* Copies a contiguous matrix. It is quick if the target's columns are contiguous runs. */
    void (*scatter)(const td_spaced_matrix *to, const float *from, int64_t rows, int64_t columns);
} td_panel_loops;

TD_SIMD_DECLARE(const td_panel_loops, td_panel_loops);
