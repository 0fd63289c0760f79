#include "common/dtype.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    const char *alias;
} dtypes[TD_DTYPE_END] = {
    [TD_NO_DTYPE] = {"none"},
    [TD_FLOAT32] = {"float32", "float"},
    [TD_FLOAT64] = {"float64", "double"},
    [TD_FLOAT16] = {"float16", "half"},
    [TD_BFLOAT16] = {"bfloat16"},
    [TD_INT64] = {"int64", "long"},
    [TD_INT32] = {"int32", "int"},
    [TD_INT16] = {"int16", "short"},
    [TD_INT8] = {"int8"},
    [TD_UINT8] = {"uint8"},
    [TD_BOOL] = {"bool"},
};

const char *td_dtype_name(td_dtype dtype)
{
    return dtypes[td_dtype_is_valid(dtype) ? dtype : TD_NO_DTYPE].name;
}

td_dtype td_dtype_find(const char *name)
{
    static const char prefix[] = "torch.";
    if (strncmp(name, prefix, sizeof prefix - 1) == 0)
        name += sizeof prefix - 1;
    for (int dtype = TD_NO_DTYPE + 1; dtype < TD_DTYPE_END; dtype++) {
        const char *alias = dtypes[dtype].alias;
        if (strcmp(name, dtypes[dtype].name) == 0 || (alias && strcmp(name, alias) == 0))
            return (td_dtype)dtype;
    }
    return TD_NO_DTYPE;
}

td_status td_shape_bytes(td_dtype dtype, size_t rank, const int64_t *shape, uint64_t *bytes,
                         td_error *err)
{
    if (!td_dtype_is_valid(dtype))
        return td_fail(err, TD_UNSUPPORTED, "dtype number %d is unknown", (int)dtype);
    if (rank > TD_MAX_RANK)
        return td_fail(err, TD_LIMIT, "%zu dimensions are over the limit of %d", rank, TD_MAX_RANK);

    /* Zeros are left out of the product, so that the strides of an empty tensor fit too. */
    int64_t product = (int64_t)td_dtype_size(dtype);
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
    *bytes = empty ? 0 : (uint64_t)product;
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
