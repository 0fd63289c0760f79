/* Turns column-major (Fortran) order into row-major order, in bounded memory. */
#pragma once

#include "client/formats/array.h"
#include "client/formats/input.h"

/* Takes the bytes of a tensor that is neither empty nor 0-d from `input`, and gives them in a new
 * one. `tile_bytes` is how many are moved at once: a larger tensor goes by way of a temporary file.
 */
td_status td_transpose(td_input *input, const td_array_info *info, size_t tile_bytes,
                       td_input **rows, td_error *err);
