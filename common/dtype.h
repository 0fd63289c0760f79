/* Dtypes, their traits, and shapes, for the client and the worker. docs/extending.md shows how to
 * add a dtype. */
#pragma once

#include <assert.h>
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
    TD_Q8_0 = 11, /* see blocks.h */
    TD_Q4_0 = 12,
    TD_DTYPE_END,
} td_dtype;

enum {
    TD_MAX_RANK = 12,
    TD_MAX_VALUE_DEPTH = 64, /* of lists and maps in arguments and results */
};

typedef enum td_dtype_kind {
    TD_KIND_NONE,
    TD_KIND_BOOL,
    TD_KIND_UNSIGNED,
    TD_KIND_SIGNED,
    TD_KIND_FLOATING,
    TD_KIND_QUANTIZED, /* stands for floats, but has no arithmetic and no gradient */
} td_dtype_kind;

/* Converts `count` contiguous elements, which are a whole number of blocks. */
typedef void td_conversion(int64_t count, void *to, const void *from);

typedef struct td_dtype_traits {
    const char *name; /* PyTorch's */
    td_dtype_kind kind;
    /* Elements are stored in blocks, along the last dimension. Most dtypes have one a block. */
    uint32_t block_size, block_bytes;
    td_dtype compute; /* float32, float64 or int64: the one in which kernels compute */
    int digits;       /* binary digits of precision, without the sign, as in FLT_MANT_DIG */
    double largest;   /* the largest finite value, as near as a double gets */
    /* To and from `compute`, at any alignment. Floats are rounded to nearest, and integers wrap. */
    td_conversion *widen, *narrow;
    const char *safetensors, *numpy; /* "F32" and "f4"; NULL where the format lacks the dtype */
    const char *alias;               /* optional */
} td_dtype_traits;

extern const td_dtype_traits td_dtypes[TD_DTYPE_END];

static inline bool td_dtype_is_valid(int64_t number)
{
    return number > TD_NO_DTYPE && number < TD_DTYPE_END;
}

/* An unknown number has the traits of TD_NO_DTYPE. */
static inline const td_dtype_traits *td_traits(td_dtype dtype)
{
    return &td_dtypes[td_dtype_is_valid(dtype) ? dtype : TD_NO_DTYPE];
}

static inline bool td_dtype_is_floating(td_dtype dtype)
{
    return td_traits(dtype)->kind == TD_KIND_FLOATING;
}

static inline bool td_dtype_has_blocks(td_dtype dtype)
{
    return td_traits(dtype)->block_size > 1;
}

static inline td_dtype td_compute_dtype(td_dtype dtype)
{
    return td_traits(dtype)->compute;
}

/* The bytes of `count` elements, which are a whole number of blocks. */
static inline uint64_t td_dtype_bytes(td_dtype dtype, uint64_t count)
{
    const td_dtype_traits *traits = td_traits(dtype);
    return (traits->block_size > 1 ? count / traits->block_size : count) * traits->block_bytes;
}

/* The bytes of one element, for code that addresses elements. A dtype with blocks has none. */
static inline size_t td_dtype_size(td_dtype dtype)
{
    assert(!td_dtype_has_blocks(dtype));
    return td_traits(dtype)->block_bytes;
}

const char *td_dtype_name(td_dtype dtype);

/* Reads PyTorch's names and aliases ("float32", "long", "torch.half"), else gives TD_NO_DTYPE. */
td_dtype td_dtype_find(const char *name);

/* Reads a code of safetensors ("F32") or of NumPy ("f4"), else gives TD_NO_DTYPE. */
td_dtype td_dtype_of_safetensors(const char *code);
td_dtype td_dtype_of_numpy(const char *code);

/* Checks a shape from outside (rank, negative sizes, whole blocks, overflow) and gives its size in
 * bytes. */
td_status td_shape_bytes(td_dtype dtype, size_t rank, const int64_t *shape, uint64_t *bytes,
                         td_error *err);

/* "[2,3]", for messages: `td_shape_text(rank, shape).text` lives to the end of the statement. */
typedef struct td_shape_words {
    char text[TD_MAX_RANK * 21 + 8];
} td_shape_words;
td_shape_words td_shape_text(size_t rank, const int64_t *shape);
