/* One matrix product on the calling thread, in float32, float64 or int64. */
#pragma once

#include "common/dtype.h"
#include "daemon/tensor/runtime.h"

/* Steps are in elements. */
typedef struct td_matrix {
    const void *data;
    int64_t row_step, column_step;
} td_matrix;

typedef struct td_gemm {
    td_dtype dtype;
    int64_t rows, columns, depth; /* `left` is rows by depth, and `right` depth by columns */
    td_matrix left, right;
    void *out; /* row-major */
    int64_t out_step;
    bool accumulate;  /* add to `out`, instead of replacing it */
    const void *bias; /* NULL, or without `accumulate` a contiguous row that is added to each */
} td_gemm;

/* Any steps give the right result, but only those that td_gemm_suits() are quick. A large
 * product is made in parts, and a cancelled job leaves the rest out. */
void td_gemm_run(const td_runtime *runtime, const td_gemm *gemm);

/* Whether BLAS can read a matrix of that size where it lies. */
bool td_gemm_suits(td_matrix matrix, int64_t rows, int64_t columns);

static inline td_matrix td_matrix_transposed(td_matrix matrix)
{
    return (td_matrix){matrix.data, matrix.column_step, matrix.row_step};
}

/* The address of an element. */
static inline void *td_offset(const void *data, td_dtype dtype, int64_t offset)
{
    return (char *)data + offset * (int64_t)td_dtype_size(dtype);
}
