/* Reading, writing and walking the elements of host tensors. */
#pragma once

#include "daemon/ops/op.h"

/* Converts `count` elements as PyTorch does. Steps are in elements. */
void td_convert(int64_t count, void *to, td_dtype to_dtype, int64_t to_step, const void *from,
                td_dtype from_dtype, int64_t from_step);

td_arg td_load_number(const void *from, td_dtype dtype);
void td_store_number(void *to, td_dtype dtype, const td_arg *number);

/* A tensor broadcast to a shape and seen as one row-major sequence. */
typedef struct td_stream {
    const char *data;
    td_dtype dtype;
    int rank; /* at least 1, after merging the dimensions that can be walked as one */
    int64_t shape[TD_MAX_RANK], strides[TD_MAX_RANK];
} td_stream;

void td_stream_open(td_stream *stream, const td_tensor *tensor, int rank, const int64_t *shape);

/* Gives `count` elements from position `start`, in `dtype`: where they lie if that is possible,
 * else in `buffer`. */
const void *td_stream_read(const td_stream *stream, int64_t start, int64_t count, td_dtype dtype,
                           void *buffer);

enum {
    TD_MAX_WALKED = 4
};

/* Works on `count` elements of each tensor, which start at `data[i]` and are `steps[i]` elements
 * apart. */
typedef void td_run(void *context, int64_t count, char *const *data, const int64_t *steps);

/* Walks tensors together, broadcast to the shape of the first, in runs that are as long as their
 * strides allow. If `parallel`, runs may go to several threads; else they come in order. In a
 * cancelled job, some may be left out. */
void td_walk(td_runtime *runtime, size_t count, td_tensor *const *tensors, bool parallel,
             td_run *run, void *context);

/* Whether it is stored transposed and is so large that copying it beats reading it in order. */
bool td_is_large_transpose(const td_tensor *tensor);

/* Copies `source`, broadcast and converted, into `target`. */
void td_cpu_copy(td_runtime *runtime, td_tensor *target, td_tensor *source);
