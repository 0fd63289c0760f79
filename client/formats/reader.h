/* Reads tensors from a file of any format, gzipped or not, which it tells from the content.
 *
 *     td_reader_open(path, &options, &reader, err);
 *     for (size_t i = 0; i < td_reader_count(reader); i++) {
 *         if (!wanted(td_reader_name(reader, i)))
 *             continue;
 *         td_reader_select(reader, i, &info, err);
 *         ... td_reader_read(reader, piece, size, err), for info.bytes in all ...
 *     }
 *     td_reader_finish(reader, err);
 *     td_reader_free(reader);
 *
 * Memory does not grow with the size of a binary file. Every message starts with the file's name.
 * A missing file is TD_NOT_FOUND, a cut, damaged or ambiguous one is TD_INVALID, and a dtype that
 * we lack is TD_UNSUPPORTED. After a failure, only td_reader_free() may be called. One thread at a
 * time may use a reader; its calls block while a pipe is empty. */
#pragma once

#include <stdbool.h>

#include "client/formats/array.h"
#include "client/formats/format.h"
#include "common/memory.h"

typedef enum td_header_choice {
    TD_HEADER_DETECT,
    TD_HEADER_PRESENT, /* --header */
    TD_HEADER_ABSENT,  /* --no-header */
} td_header_choice;

/* All zero by default. The strings are the flags' values as typed, and are checked here. */
typedef struct td_read_options {
    td_dtype dtype; /* --dtype; without it, text gets the dtypes of literals */
    /* `dtype` leaves integer and bool tensors as they are. One of an unsigned type that we lack
     * takes `dtype` if that is not floating, and otherwise a wider signed one. */
    bool floats_only;

    /* For CSV and its kin. Giving one for another format is an error. */
    const char *columns;   /* --columns: names, numbers from 1 and ranges: "age,3,5-8,10-" */
    const char *delimiter; /* --delimiter: one character, "tab" or "space" */
    const char *decimal;   /* --decimal: "." or "," */
    td_header_choice header;
    const char *skip_lines; /* --skip-lines: how many lines at the top are no part of the table */
    const char
        *skip_footer;       /* --skip-footer: and how many at the bottom, not counting empty ones */
    const char *empty_rows; /* --empty-rows: "keep" or "skip" */
    const char *hash_rows;  /* --hash-rows: the same, for those that start with '#' */
} td_read_options;

typedef struct td_reader td_reader;

/* `path` may be a pipe, or "-" for standard input. `options` may be NULL, and is not kept. */
td_status td_reader_open(const char *path, const td_read_options *options, td_reader **reader,
                         td_error *err);
void td_reader_free(td_reader *reader); /* takes NULL */

TD_DEFINE_CLEANUP(td_reader_cleanup, td_reader *, td_reader_free)

/* Any table of text is TD_FILE_CSV. */
td_file_format td_reader_format(const td_reader *reader);

/* The text of a JSON file or the header of a safetensors file. NULL unless it has that format. */
const char *td_reader_text(const td_reader *reader, td_file_format format);

/* How many tensors there are: 1 unless the format has names, and then possibly 0. */
size_t td_reader_count(const td_reader *reader);

/* NULL if the file holds one tensor with no name. Otherwise names are distinct, valid UTF-8 and
 * not empty, but may hold any character. They live as long as the reader. */
const char *td_reader_name(const td_reader *reader, size_t index);

/* Fails if a tensor's description shows that it cannot be delivered, and says whether it is stored
 * as uint16, uint32 or uint64. Only before any tensor is selected. */
td_status td_reader_check(td_reader *reader, size_t index, bool *is_unsigned, td_error *err);

/* The same check, which also describes the tensor as it would be delivered. */
td_status td_reader_describe(td_reader *reader, size_t index, td_array_info *info, td_error *err);

/* From now on, the dtype of the options applies to such unsigned tensors alone. */
void td_reader_convert_unsigned_only(td_reader *reader);

/* Moves on to a tensor, and describes it as it will be delivered. Each index must be greater than
 * the last. Tensors that are passed over may have dtypes that we lack. */
td_status td_reader_select(td_reader *reader, size_t index, td_array_info *info, td_error *err);

/* Delivers exactly the next `size` bytes of the selected tensor. Chunks may have any size and
 * alignment, but must not add up to more than its bytes. The read that would deliver a tensor's
 * last byte first checks all that can be checked by then, so that an upload can be abandoned. */
td_status td_reader_read(td_reader *reader, void *buffer, size_t size, td_error *err);

/* Selects a tensor and reads all of it. The caller clears `*array`. */
td_status td_reader_load(td_reader *reader, size_t index, td_array *array, td_error *err);

/* If the last tensors were passed over, reads on to where a gzip checksum or a cut shows. */
td_status td_reader_finish(td_reader *reader, td_error *err);
