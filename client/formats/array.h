/* Tensors in the client's memory: row-major, little-endian bytes with a dtype and a shape. */
#pragma once

#include "common/array_info.h"

typedef struct td_array {
    td_array_info info;
    void *data; /* from malloc, and not NULL even for an empty tensor */
} td_array;

/* Frees the data and zeroes the array. A zeroed array may be cleared too, so this suits
 * `TD_CLEANUP(td_array_clear) td_array array = {0};`. */
void td_array_clear(td_array *array);

/* Converts to another dtype. Floats round to nearest, a fraction is cut off for an integer dtype,
 * and whatever is not zero is true. A value outside an integer dtype's range is TD_INVALID. On
 * failure the array is as it was. */
td_status td_array_convert(td_array *array, td_dtype dtype, td_error *err);
