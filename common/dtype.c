#include "common/dtype.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/blocks.h"
#include "common/half.h"

#define CONVERSION(name, source_type, target_type, value)            \
    static void name(int64_t count, void *to, const void *from)      \
    {                                                                \
        for (size_t i = 0; i < (size_t)count; i++) {                 \
            source_type x;                                           \
            memcpy(&x, (const char *)from + i * sizeof x, sizeof x); \
            target_type y = (target_type)(value);                    \
            memcpy((char *)to + i * sizeof y, &y, sizeof y);         \
        }                                                            \
    }

/* Defines widen_NAME and narrow_NAME from the two C types, and the value of `x` in the other. */
#define CONVERSIONS(name, stored_type, compute_type, widened, narrowed) \
    CONVERSION(widen_##name, stored_type, compute_type, widened)        \
    CONVERSION(narrow_##name, compute_type, stored_type, narrowed)

CONVERSIONS(float32, float, float, x, x)
CONVERSIONS(float64, double, double, x, x)
CONVERSIONS(float16, uint16_t, float, td_float16_to_float(x), td_float_to_float16(x))
CONVERSIONS(bfloat16, uint16_t, float, td_bfloat16_to_float(x), td_float_to_bfloat16(x))
CONVERSIONS(int64, int64_t, int64_t, x, x)
CONVERSIONS(int32, int32_t, int64_t, x, x)
CONVERSIONS(int16, int16_t, int64_t, x, x)
CONVERSIONS(int8, int8_t, int64_t, x, x)
CONVERSIONS(uint8, uint8_t, int64_t, x, x)
CONVERSIONS(bool, uint8_t, int64_t, x != 0, x != 0)

/* Name, kind, elements and bytes a block, compute dtype, digits, largest value, conversions, the
 * codes of safetensors and NumPy, and an alias. */
const td_dtype_traits td_dtypes[TD_DTYPE_END] = {
    [TD_NO_DTYPE] = {"none", TD_KIND_NONE, 1, 0, TD_INT64},
    [TD_FLOAT32] = {"float32", TD_KIND_FLOATING, 1, 4, TD_FLOAT32, 24, FLT_MAX, widen_float32,
                    narrow_float32, "F32", "f4", "float"},
    [TD_FLOAT64] = {"float64", TD_KIND_FLOATING, 1, 8, TD_FLOAT64, 53, DBL_MAX, widen_float64,
                    narrow_float64, "F64", "f8", "double"},
    [TD_FLOAT16] = {"float16", TD_KIND_FLOATING, 1, 2, TD_FLOAT32, 11, 65504, widen_float16,
                    narrow_float16, "F16", "f2", "half"},
    [TD_BFLOAT16] = {"bfloat16", TD_KIND_FLOATING, 1, 2, TD_FLOAT32, 8, 0x1.fep127, widen_bfloat16,
                     narrow_bfloat16, "BF16"},
    [TD_INT64] = {"int64", TD_KIND_SIGNED, 1, 8, TD_INT64, 63, 0x1p63, widen_int64, narrow_int64,
                  "I64", "i8", "long"},
    [TD_INT32] = {"int32", TD_KIND_SIGNED, 1, 4, TD_INT64, 31, INT32_MAX, widen_int32, narrow_int32,
                  "I32", "i4", "int"},
    [TD_INT16] = {"int16", TD_KIND_SIGNED, 1, 2, TD_INT64, 15, INT16_MAX, widen_int16, narrow_int16,
                  "I16", "i2", "short"},
    [TD_INT8] = {"int8", TD_KIND_SIGNED, 1, 1, TD_INT64, 7, INT8_MAX, widen_int8, narrow_int8, "I8",
                 "i1"},
    [TD_UINT8] = {"uint8", TD_KIND_UNSIGNED, 1, 1, TD_INT64, 8, UINT8_MAX, widen_uint8,
                  narrow_uint8, "U8", "u1"},
    [TD_BOOL] = {"bool", TD_KIND_BOOL, 1, 1, TD_INT64, 1, 1, widen_bool, narrow_bool, "BOOL", "b1"},
    [TD_Q8_0] = {"q8_0", TD_KIND_QUANTIZED, TD_BLOCK_ELEMENTS, sizeof(td_q8_0_block), TD_FLOAT32, 7,
                 65504 * 127, td_widen_q8_0, td_narrow_q8_0},
    [TD_Q4_0] = {"q4_0", TD_KIND_QUANTIZED, TD_BLOCK_ELEMENTS, sizeof(td_q4_0_block), TD_FLOAT32, 3,
                 65504 * 8, td_widen_q4_0, td_narrow_q4_0},
};

const char *td_dtype_name(td_dtype dtype)
{
    return td_traits(dtype)->name;
}

enum column {
    NAME,
    ALIAS,
    SAFETENSORS,
    NUMPY
};

static td_dtype find_by(enum column column, const char *text)
{
    for (td_dtype dtype = TD_NO_DTYPE + 1; dtype < TD_DTYPE_END; dtype++) {
        const td_dtype_traits *row = &td_dtypes[dtype];
        const char *own =
            (const char *[]){row->name, row->alias, row->safetensors, row->numpy}[column];
        if (own && strcmp(own, text) == 0)
            return dtype;
    }
    return TD_NO_DTYPE;
}

td_dtype td_dtype_find(const char *name)
{
    static const char prefix[] = "torch.";
    if (strncmp(name, prefix, sizeof prefix - 1) == 0)
        name += sizeof prefix - 1;
    td_dtype dtype = find_by(NAME, name);
    return dtype ? dtype : find_by(ALIAS, name);
}

td_dtype td_dtype_of_safetensors(const char *code)
{
    return find_by(SAFETENSORS, code);
}

td_dtype td_dtype_of_numpy(const char *code)
{
    return find_by(NUMPY, code);
}

td_status td_shape_bytes(td_dtype dtype, size_t rank, const int64_t *shape, uint64_t *bytes,
                         td_error *err)
{
    if (!td_dtype_is_valid(dtype))
        return td_fail(err, TD_UNSUPPORTED, "dtype number %d is unknown", (int)dtype);
    if (rank > TD_MAX_RANK)
        return td_fail(err, TD_LIMIT, "%zu dimensions are over the limit of %d", rank, TD_MAX_RANK);
    const td_dtype_traits *traits = td_traits(dtype);
    if (td_dtype_has_blocks(dtype) && (rank == 0 || shape[rank - 1] % traits->block_size != 0))
        return td_fail(err, TD_INVALID,
                       "the last size of a %s tensor must be a multiple of %u, but the shape is %s",
                       traits->name, traits->block_size, td_shape_text(rank, shape).text);

    /* Zeros are left out of the product, so that the strides of an empty tensor fit too. */
    int64_t product = traits->block_bytes;
    bool empty = false;
    for (size_t i = 0; i < rank; i++) {
        if (shape[i] < 0)
            return td_fail(err, TD_INVALID, "shape %s has a negative size",
                           td_shape_text(rank, shape).text);
        if (shape[i] == 0)
            empty = true;
        else if (__builtin_mul_overflow(product, shape[i], &product))
            return td_fail(err, TD_LIMIT, "the size of shape %s overflows",
                           td_shape_text(rank, shape).text);
    }
    *bytes = empty ? 0 : (uint64_t)product / traits->block_size;
    return TD_OK;
}

td_shape_words td_shape_text(size_t rank, const int64_t *shape)
{
    td_shape_words words = {"["};
    size_t used = 1;
    for (size_t i = 0; i < rank && i < TD_MAX_RANK; i++)
        used += (size_t)snprintf(words.text + used, sizeof words.text - used, "%s%" PRId64,
                                 i ? "," : "", shape[i]);
    snprintf(words.text + used, sizeof words.text - used, "%s]", rank > TD_MAX_RANK ? ",..." : "");
    return words;
}
