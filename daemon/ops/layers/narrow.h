/* Products of float32 rows with a narrow matrix: one that has 16 bits or is quantized. The matrix
 * is read where it lies, and sums are float32. */
#pragma once

#include "common/blocks.h"
#include "daemon/ops/cpu/isa.h"
#include "daemon/tensor/runtime.h"

static inline bool td_is_narrow(td_dtype dtype)
{
    return dtype != TD_FLOAT32 && td_compute_dtype(dtype) == TD_FLOAT32;
}

/* The matrix is stored as lines of contiguous elements, which are its rows, or its columns if it is
 * `transposed`, as in `linear`. */
typedef struct td_narrow_product {
    td_dtype dtype; /* of `right` */
    bool transposed;
    int64_t rows, columns, depth; /* none is 0 */
    const float *left;
    const char *right;
    float *out;
    int64_t left_step, line_bytes, out_step; /* from one row, or line, to the next */
    bool accumulate;                         /* add to `out`, instead of replacing it */
    const float *bias; /* NULL, or without `accumulate` a row that is added to each */
} td_narrow_product;

enum {
    /* With no more rows than this, no value depends on how the columns are cut into products. */
    TD_FEW_ROWS = 12,
    TD_FEW_DEPTH = 1 << 14, /* the most that td_vnni_add_product() takes */
    /* The most that td_amx_multiply() takes. */
    TD_AMX_ROWS = 256,
    TD_AMX_COLUMNS = 384,
};

/* Multiplies on the calling thread. A cancelled job leaves the rest out. */
void td_narrow_run(const td_runtime *runtime, td_isa isa, const td_narrow_product *product);

/* The address of an element of `right`. Along a line it must start a block. */
static inline const char *td_narrow_at(const td_narrow_product *p, int64_t k, int64_t column)
{
    return p->right + (p->transposed ? column : k) * p->line_bytes +
           td_dtype_bytes(p->dtype, (uint64_t)(p->transposed ? k : column));
}

/* ---- The kernels behind td_narrow_run() */

typedef struct td_narrow_loops {
    /* For few rows. It adds to `out`, whatever `accumulate` and `bias` say. */
    void (*add_product)(const td_narrow_product *product);
    /* Converts the lines of `right` to float32, and puts them one after another. */
    void (*widen)(const td_narrow_product *product, float *to);
} td_narrow_loops;

TD_SIMD_DECLARE(const td_narrow_loops, td_narrow_loops);

/* Needs AVX-512. As `add_product`, or it returns false and has done nothing. */
bool td_vnni_add_product(const td_narrow_product *product);

/* Needs AVX-512, and takes 600 KiB of stack. It returns false if it has left the product to others,
 * with anything in `out`: that is where there is no AMX, or where a result is not finite. It cannot
 * `accumulate`. */
bool td_amx_multiply(const td_runtime *runtime, const td_narrow_product *product);
