/* All of a deployment that needs no worker: from the files to a finished program, whose weights
 * can then be read with weights/stream.h. */
#pragma once

#include "client/model/import.h"
#include "client/model/place.h"
#include "client/model/weights/supply.h"

typedef struct td_prepare_options {
    const char *name;
    const char *exports[TD_MAX_GRAPHS]; /* the second is that of train mode, or NULL */
    const char *const *weights;
    size_t weights_count;
    bool without_data;  /* weights that have none are only a warning; they cannot be read */
    td_dtype dtype;     /* of the floating parameters, or TD_NO_DTYPE */
    td_dtype quantized; /* of the matrices that can have it, or TD_NO_DTYPE */
    const char *device; /* or NULL */
    int64_t seed;
    const char *cache; /* its key, or NULL */
} td_prepare_options;

/* Starts zeroed, and is cleared even after a failure. */
typedef struct td_prepared {
    td_model model;
    td_archive *archive;
    td_unsupported unsupported;
    td_weight_files files;
} td_prepared;

/* Leaves the model ready for td_model_place(). It borrows the paths. If it fails with any ops
 * in `unsupported`, the model can be placed all the same, to show how it would be. */
td_status td_model_prepare(td_prepared *prepared, const td_prepare_options *options, td_error *err);
void td_prepared_clear(td_prepared *prepared);
