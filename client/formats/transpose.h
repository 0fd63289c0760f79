/* Turns column-major (Fortran) order into row-major order, in bounded memory. */
#pragma once

#include "client/formats/array.h"
#include "client/formats/input.h"

/* Takes the tensor's bytes from `input`, and gives them in a new one. `tile_bytes` is how many are
 * moved at once: a tensor that is larger goes by way of a temporary file. */
td_status td_transpose(td_input *input, const td_array_info *info, size_t tile_bytes,
                       td_input **rows, td_error *err);
