/* The header of NumPy's .npy format, which the members of a .npz file have too. */
#pragma once

#include "client/formats/source.h"

typedef struct td_npy_header {
    uint8_t bytes[512];
    size_t size;
} td_npy_header;

/* NumPy must have the dtype. */
td_npy_header td_npy_header_for(const td_array_info *info);

td_status td_npy_read_header(td_input *input, td_stored *stored, td_error *err);
