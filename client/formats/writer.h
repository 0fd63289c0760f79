/* Writes tensors to a file, atomically and in constant memory.
 *
 * A regular file appears, or is replaced, only at td_writer_commit(): until then, and after any
 * failure, the path is as it was. A FIFO, a device or "-" (standard output) is written as the
 * bytes come. Every message starts with the file's name. After a failure, only td_writer_free()
 * may be called. One thread at a time may use a writer. */
#pragma once

#include "client/formats/array.h"
#include "client/formats/format.h"
#include "common/memory.h"

typedef struct td_writer td_writer;

/* Copies `tensors`, whose `bytes` it works out by itself, and refuses what the format cannot hold.
 * - .npy, CSV and TSV take exactly one tensor and ignore its name; CSV and TSV up to 2 dimensions.
 * - .npz and safetensors need distinct names. A lone tensor that has none is called "tensor".
 * - JSON is nested lists for a lone tensor with no name, else an object of {"dtype", "shape",
 *   "data"} objects by name.
 * - NumPy has no bfloat16, so in .npy and .npz it becomes float32. */
td_status td_writer_open(const char *path, td_file_type type, const td_array_info *tensors,
                         size_t count, td_writer **writer, td_error *err);

/* Takes the tensors' bytes, one tensor after another, in chunks of any size and alignment. */
td_status td_writer_write(td_writer *writer, const void *bytes, size_t size, td_error *err);

/* Fails if bytes are missing. Otherwise syncs the file and moves it into place. */
td_status td_writer_commit(td_writer *writer, td_error *err);

/* Discards the file unless it was committed. Takes NULL. */
void td_writer_free(td_writer *writer);

TD_DEFINE_CLEANUP(td_writer_cleanup, td_writer *, td_writer_free)
