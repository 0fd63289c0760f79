/* Narrow products with their results in float64. It needs no test framework. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "common/memory.h"
#include "daemon/ops/layers/narrow.h"

static const td_dtype narrow_dtypes[] = {TD_FLOAT16, TD_BFLOAT16, TD_Q8_0, TD_Q4_0};

typedef struct narrow_sizes {
    int64_t rows, columns, depth;
} narrow_sizes;

/* They end within vectors, blocks, tiles and parts. Quantized lines grow to whole blocks. */
static const narrow_sizes awkward_sizes[] = {
    {1, 1, 1},    {1, 7, 95},    {1, 67, 577},  {1, 5, 16417}, {1, 4129, 3},
    {2, 33, 17},  {3, 9, 1100},  {7, 49, 64},   {12, 353, 33}, {13, 1, 1},
    {17, 47, 15}, {33, 17, 609}, {14, 401, 49}, {515, 33, 7},
};

enum {
    TRANSPOSED = 1,
    NARROW_WAYS = 6, /* the rest of a way's number: plain, with a bias, or accumulating */
    GAP = 3,         /* elements after each row of `left` and `out`, which must not be used */
};

typedef struct narrow_case {
    td_narrow_product p;
    float *start; /* of `out` */
    double *want, *size;
} narrow_case;

static inline float *drawn_floats(int64_t count, unsigned seed)
{
    float *values = TD_NEW_ARRAY(float, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        values[i] = ldexpf((float)rand_r(&seed) / (float)RAND_MAX - 0.5F, -(int)(i % 5));
    return values;
}

static inline narrow_case narrow_case_new(td_dtype dtype, narrow_sizes n, int way)
{
    const bool transposed = way & TRANSPOSED;
    const td_dtype_traits *traits = td_traits(dtype);
    int64_t *length = transposed ? &n.depth : &n.columns;
    *length += (traits->block_size - *length % traits->block_size) % traits->block_size;
    const int64_t count = n.columns * n.depth, left_step = n.depth + GAP, step = n.columns + GAP;
    float *wide = drawn_floats(count, 1), *left = drawn_floats(n.rows * left_step, 2);
    char *right = td_allocate(td_dtype_bytes(dtype, (uint64_t)count), 1);
    traits->narrow(count, right, wide);
    traits->widen(count, wide, right);
    const size_t results = (size_t)(n.rows * step);
    narrow_case c = {
        {dtype, transposed, n.rows, n.columns, n.depth, left, right, TD_NEW_ARRAY(float, results),
         left_step, (int64_t)td_dtype_bytes(dtype, (uint64_t)*length), step, way / 2 == 2,
         way / 2 == 1 ? drawn_floats(n.columns, 3) : NULL},
        drawn_floats(n.rows * step, 4),
        TD_NEW_ARRAY(double, results),
        TD_NEW_ARRAY(double, results),
    };
    for (int64_t at = 0; at < n.rows * step; at++) {
        const int64_t row = at / step, column = at % step;
        const bool inside = column < n.columns;
        left[row * left_step + n.depth] = NAN;
        c.want[at] = !inside || c.p.accumulate ? c.start[at] : c.p.bias ? c.p.bias[column] : 0;
        c.size[at] = inside ? fabs(c.want[at]) : 0;
        for (int64_t k = 0; inside && k < n.depth; k++) {
            double term = (double)left[row * left_step + k] *
                          wide[transposed ? column * n.depth + k : k * n.columns + column];
            c.want[at] += term;
            c.size[at] += fabs(term);
        }
    }
    free(wide);
    return c;
}

/* The greatest error of a result, relative to the sum of its terms' magnitudes. */
static inline double narrow_case_error(const narrow_case *c, const td_runtime *runtime, td_isa isa)
{
    const int64_t count = c->p.rows * c->p.out_step;
    memcpy(c->p.out, c->start, (size_t)count * sizeof(float));
    td_narrow_run(runtime, isa, &c->p);
    double most = 0;
    for (int64_t at = 0; at < count; at++) {
        double error = fabs(c->p.out[at] - c->want[at]) / (c->size[at] + 1e-300);
        most = isnan(error) ? INFINITY : fmax(most, error);
    }
    return most;
}

static inline void narrow_case_free(narrow_case *c)
{
    const void *parts[] = {c->p.left, c->p.right, c->p.out, c->p.bias, c->start, c->want, c->size};
    for (size_t i = 0; i < TD_COUNT(parts); i++)
        free((void *)parts[i]);
}
