/* The plan and helpers that the CPU kernels of reductions, searches and scans share. */
#pragma once

#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/fold.h"
#include "daemon/ops/cpu/loops.h"
#include "daemon/ops/cpu/poll.h"

enum {
    TD_WIDE_BLOCK = TD_BLOCK_BYTES / sizeof(int64_t)
};

/* The input as [outer, length, inner], folded along the middle. With `inner` 1 it has rows. */
typedef struct td_fold_plan {
    td_stream stream;
    int64_t outer, length, inner;
    td_dtype compute;
    int64_t block, segments, tiles;
    td_loop *map, *loop; /* `map` may be NULL */
    td_fold *fold;
    td_tensor *target; /* [segments, outer, inner] */
} td_fold_plan;

/* Orders the dimensions: kept ones before `split`, those in `mask`, and the other kept ones. */
void td_fold_arrange(td_fold_plan *p, const td_tensor *input, unsigned mask, int split,
                     bool by_stride);

static inline void td_fold_store(const td_fold_plan *p, int64_t position, int64_t count,
                                 const void *values)
{
    td_dtype dtype = p->target->dtype;
    td_convert(count, (char *)p->target->data + (size_t)position * td_dtype_size(dtype), dtype, 1,
               values, p->compute, 1);
}

/* Searches and scans work in float64 or int64, which hold every other dtype exactly. */
typedef union td_wide_block {
    double reals[TD_WIDE_BLOCK];
    int64_t ints[TD_WIDE_BLOCK];
} td_wide_block;

static inline td_dtype td_wide_dtype(td_dtype dtype)
{
    return td_dtype_is_floating(dtype) ? TD_FLOAT64 : TD_INT64;
}
