/* A file that appears whole or not at all, and may be gzipped on the way. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "common/error.h"

typedef struct td_output td_output;

/* A FIFO, a device or "-" (standard output) is written in place. */
td_status td_output_open(const char *path, bool gzip, td_output **output, td_error *err);

/* Discards the file unless it was committed. Takes NULL. */
void td_output_free(td_output *output);

/* Where to write. Failures are remembered, for td_output_check() and td_output_commit(). */
FILE *td_output_stream(const td_output *output);
td_status td_output_check(const td_output *output, td_error *err);

/* Overwrites bytes that were written earlier, which a pipe or gzip does not allow. */
bool td_output_can_patch(const td_output *output);
void td_output_patch(td_output *output, uint64_t offset, const void *bytes, size_t size);

td_status td_output_commit(td_output *output, td_error *err);
