/* What the writer shares with the code for each format. */
#pragma once

#include "client/formats/output.h"
#include "client/formats/print.h"

typedef struct td_sink {
    td_output *output;
    FILE *out;
    td_array_info *tensors; /* as they are to be stored */
    size_t count;
    size_t index; /* of the one being written */

    td_printer *printer; /* if the format starts one for a tensor, it gets the bytes */
    void *state;         /* the format's own, in one block that the writer frees */
} td_sink;

/* Any function may be NULL. They write to `out`, whose errors the writer checks. */
typedef struct td_encoder {
    bool numpy_dtypes; /* a floating dtype that NumPy lacks is stored as float32 */
    bool needs_names;
    td_status (*prepare)(td_sink *sink, td_error *err); /* before there is an output */
    void (*begin_file)(td_sink *sink);
    void (*begin_tensor)(td_sink *sink);
    void (*write)(td_sink *sink, const void *bytes, size_t size); /* by default, as they are */
    void (*end_tensor)(td_sink *sink);
    void (*end_file)(td_sink *sink);
} td_encoder;

extern const td_encoder td_npy_encoder, td_npz_encoder, td_safetensors_encoder, td_csv_encoder,
    td_tsv_encoder, td_json_encoder;
