/* Products of a matrix and a vector, in float32 or float64. They read each element of the matrix
 * once, so memory sets their pace, and they walk several far-apart runs of it at a time: a
 * processor fetches ahead along each. BLAS takes neighbouring rows, and gets a quarter less from
 * memory. */
#pragma once

#include "daemon/ops/cpu/isa.h"

/* The matrix has `count` contiguous lines of `length` elements, which are `step` apart. */
typedef struct td_matrix_lines {
    int64_t count, length, step;
    const void *matrix, *vector;
    void *out; /* is added to */
} td_matrix_lines;

typedef struct td_vector_loops {
    void (*dot)(
        const td_matrix_lines *lines); /* out[i] gains line i's inner product with the vector */
    void (*mix)(const td_matrix_lines *lines); /* out gains each line i times vector[i] */
} td_vector_loops;

typedef struct td_vector_loop_set {
    td_vector_loops f32, f64;
} td_vector_loop_set;

TD_SIMD_DECLARE(const td_vector_loop_set, td_vector_loops);
