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
