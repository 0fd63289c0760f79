/* `-o FILE`: a result's tensors go into a file as they arrive. */
#pragma once

#include <tensord.h>

#include "client/formats/writer.h"

/* Starts zeroed. */
typedef struct td_destination {
    const char *path; /* borrowed */
    td_file_type type;
    td_writer *writer;
} td_destination;

/* Chooses the format, and checks what it can before any work is done. `format` may be NULL. */
td_status td_destination_init(td_destination *destination, const char *path, const char *format,
                              td_error *err);

/* Opens the file for the tensors of a result. Several are named by their positions. */
td_status td_destination_begin(td_destination *destination, const tensord_value *result,
                               const tensord_tensor *const *tensors, size_t count, td_error *err);

td_status td_destination_commit(td_destination *destination, td_error *err);

/* Discards a file that was not committed. */
void td_destination_clear(td_destination *destination);
