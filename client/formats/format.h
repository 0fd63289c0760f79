/* The file formats, and their names. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

typedef enum td_file_format {
    TD_FILE_NPY,
    TD_FILE_NPZ,
    TD_FILE_SAFETENSORS,
    TD_FILE_CSV,
    TD_FILE_TSV,
    TD_FILE_JSON,
    TD_FILE_IDX, /* read only */
} td_file_format;

typedef struct td_file_type {
    td_file_format format;
    bool gzip;
} td_file_type;

/* The format's extension, without the dot. */
const char *td_file_format_name(td_file_format format);

/* Whether the format can hold several tensors, under names: .npz, safetensors and JSON. */
bool td_file_format_has_names(td_file_format format);

/* How to write `path`: as `format` says ("npy", "csv.gz": the value of --format) or, if that is
 * NULL, as the path's extension does. Fails with TD_INVALID and lists the choices. It touches no
 * file, so call it before doing the work whose result is to be written. */
td_status td_file_type_choose(const char *path, const char *format, td_file_type *type,
                              td_error *err);
