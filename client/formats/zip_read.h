/* Reads a zip archive's central directory, and opens its members. */
#pragma once

#include "client/formats/input.h"
#include "client/formats/zip.h"

/* What the directory says of a member, with its zip64 fields applied. */
typedef struct td_zip_record {
    td_zip_member fields;
    uint64_t size, packed_size, offset;
    uint64_t next; /* where the directory's next record is */
} td_zip_record;

/* Gives the offsets of the first record, and of the end of the last. */
td_status td_zip_find_directory(td_region file, uint64_t *start, uint64_t *stop, td_error *err);

/* The caller frees `*name`, even after a failure. */
td_status td_zip_read_record(td_region file, uint64_t offset, td_zip_record *found, char **name,
                             td_error *err);

/* Finds a member's bytes as they lie in the file: stored or deflated. */
td_status td_zip_locate(td_region file, const td_zip_record *found, td_region *packed,
                        td_error *err);

/* An input of a member's contents, whose end checks the CRC. The caller frees `*input`, even after
 * a failure. */
td_status td_zip_open(td_region file, const td_zip_record *found, td_input **input, td_error *err);

/* Fails with TD_INVALID, and says what is wrong with the archive. */
td_status td_zip_damaged(const char *what, td_error *err);
