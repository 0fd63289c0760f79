/* Element types and shapes, as both the client and the worker know them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* The numbers are those on the wire. */
typedef enum td_dtype {
    TD_NO_DTYPE = 0,
    TD_FLOAT32 = 1,
    TD_FLOAT64 = 2,
    TD_FLOAT16 = 3,
    TD_BFLOAT16 = 4,
    TD_INT64 = 5,
    TD_INT32 = 6,
    TD_INT16 = 7,
    TD_INT8 = 8,
    TD_UINT8 = 9,
    TD_BOOL = 10,
    TD_DTYPE_END,
} td_dtype;

enum {
    TD_MAX_RANK = 12,
    TD_MAX_VALUE_DEPTH = 64, /* of lists and maps in arguments and results */
};

static inline bool td_dtype_is_valid(int64_t number)
{
    return number > TD_NO_DTYPE && number < TD_DTYPE_END;
}

static inline bool td_dtype_is_floating(td_dtype dtype)
{
    return dtype >= TD_FLOAT32 && dtype <= TD_BFLOAT16;
}

static inline size_t td_dtype_size(td_dtype dtype)
{
    /* In the order of the enum: the CUDA module reads this as C++, which has no designators. */
    static const uint8_t sizes[TD_DTYPE_END] = {0, 4, 8, 2, 2, 8, 4, 2, 1, 1, 1};
    return sizes[dtype];
}

const char *td_dtype_name(td_dtype dtype);

/* Reads PyTorch's names and aliases ("float32", "long", "torch.half"), else gives TD_NO_DTYPE. */
td_dtype td_dtype_find(const char *name);

/* Checks a shape from outside (rank, negative sizes, overflow) and gives its size in bytes. */
td_status td_shape_bytes(td_dtype dtype, size_t rank, const int64_t *shape, uint64_t *bytes,
                         td_error *err);

/* "[2,3]", for messages: `td_shape_text(rank, shape).text` lives to the end of the statement. */
typedef struct td_shape_words {
    char text[TD_MAX_RANK * 21 + 8];
} td_shape_words;
td_shape_words td_shape_text(size_t rank, const int64_t *shape);
