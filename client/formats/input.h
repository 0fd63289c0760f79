/* A stream of bytes to read: a file, a pipe, a block of memory, or any of them inflated. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "common/memory.h"

enum {
    TD_INPUT_BUFFER = 64 * 1024
};

typedef struct td_input td_input;

/* A stretch of a file that can be read in any order. The descriptor is borrowed. */
typedef struct td_region {
    int fd;
    uint64_t offset, size;
} td_region;

/* `path` may be "-", for standard input. */
td_status td_input_open(const char *path, td_input **input, td_error *err);
td_input *td_input_of_region(td_region region);
td_input *td_input_take_file(int fd, uint64_t size);
td_input *td_input_take_memory(void *bytes, size_t size);
void td_input_free(td_input *input); /* takes NULL */

TD_DEFINE_CLEANUP(td_input_cleanup, td_input *, td_input_free)

/* Replaces `*input` with its inflation: that of a gzip file, or of zip's bare stream. */
td_status td_input_inflate(td_input **input, bool gzip, td_error *err);

/* Makes the end of a fresh input a failure, unless its bytes had this CRC-32. */
void td_input_expect_crc(td_input *input, uint32_t crc);

/* How many bytes have been taken. */
uint64_t td_input_position(const td_input *input);

/* Whether it is known how many are left. */
bool td_input_left(const td_input *input, uint64_t *left);

/* Shows the next `size` bytes, at most TD_INPUT_BUFFER, or all if there are fewer. */
td_status td_input_peek(td_input *input, size_t size, const uint8_t **bytes, size_t *got,
                        td_error *err);

/* Both fail if the input ends too soon. */
td_status td_input_read(td_input *input, void *buffer, size_t size, td_error *err);
td_status td_input_skip(td_input *input, uint64_t size, td_error *err);

/* Reads up to `most` bytes, and puts a NUL after them. The caller frees `*bytes`. Memory is taken
 * as they arrive, so `most` may be a header's unchecked claim. */
td_status td_input_read_up_to(td_input *input, size_t most, char **bytes, size_t *size,
                              td_error *err);

/* Reads exactly `size` bytes in the same way, and refuses a NUL among them. */
td_status td_input_read_header(td_input *input, size_t size, char **text, td_error *err);

/* Takes up to `most` bytes as a region, which lasts as long as the input. Those of a pipe or of an
 * inflation go to a temporary file. Call it once at most. */
td_status td_input_take_region(td_input *input, uint64_t most, td_region *region, td_error *err);

/* Fails unless `size` bytes are left, as far as that can be known without reading them. */
td_status td_input_expect_left(const td_input *input, uint64_t size, td_error *err);

/* Fails unless the input ends here, with any checksum right. */
td_status td_input_expect_end(td_input *input, td_error *err);

/* Reads bytes that must lie inside the region. */
td_status td_region_read(td_region region, uint64_t offset, void *buffer, size_t size,
                         td_error *err);
