/* Reads the weights one after another, each row-major and in the dtype in which it is kept.
 *
 * Memory does not grow with them, except that a weight that is not contiguous in the archive is
 * held whole. A deflated member that is more than one weight goes by way of a temporary file. */
#pragma once

#include "client/model/archive/table.h"

typedef struct td_weight_stream td_weight_stream;

/* Borrows both. Every weight must have data. */
td_weight_stream *td_weight_stream_new(const td_model *model, const td_archive *archive);
void td_weight_stream_cleanup(td_weight_stream **stream);

/* Moves on to the next weight in the order of the files, once for each that the program has. */
td_status td_weight_stream_next(td_weight_stream *stream, uint32_t *weight, td_array_info *info,
                                td_error *err);

/* Delivers the next `size` bytes, which are whole elements unless the dtype has blocks.
 * Checksums are checked before a weight's last bytes are delivered. */
td_status td_weight_stream_read(td_weight_stream *stream, void *buffer, size_t size, td_error *err);
