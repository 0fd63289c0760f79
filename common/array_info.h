/* A tensor as a file describes it. */
#pragma once

#include "common/dtype.h"

typedef struct td_array_info {
    const char *name; /* borrowed; NULL for a tensor that has none */
    td_dtype dtype;
    size_t rank;
    int64_t shape[TD_MAX_RANK];
    uint64_t bytes; /* as td_shape_bytes() gives */
} td_array_info;
