/* The two kernels behind all indexing. Both take (input, dim, index, ...), where input and index
 * have one rank, at least 1; index is int64, may be a broadcast view, and is no larger than input
 * outside `dim`. Both check the indices' range. */
#pragma once

#include "daemon/ops/op.h"

/* How `put_along` combines. Except with TD_PUT_REPLACE the dtype is one that kernels compute in. */
typedef enum td_put_mode {
    TD_PUT_REPLACE, /* of equal indices, the last wins */
    TD_PUT_ADD,
    TD_PUT_MULTIPLY,
    TD_PUT_MAXIMUM, /* these two keep NaN */
    TD_PUT_MINIMUM,
} td_put_mode;

#define TD_INDEX_OUT_OF_RANGE "index %" PRId64 " is out of range for dim %d, whose size is %" PRId64

/* Whether all of an index on the host lies within a dimension of that size. */
bool td_check_indices(td_scope *s, const td_tensor *index, int dim, int64_t size);

td_kernel td_cpu_take_along; /* (input, dim, index) */
td_kernel td_cpu_put_along;  /* (input, dim, index, source in the shape of index, mode) */
