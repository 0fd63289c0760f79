/* What the kinds of input share: input.c has the plain ones and the buffer, inflate.c the rest. */
#pragma once

#include <zlib.h>

#include "client/formats/input.h"

/* Brings in the next bytes from below the buffer: at least one, unless there are no more. */
typedef td_status td_pull(td_input *input, void *out, size_t size, size_t *got, td_error *err);

struct td_input {
    td_pull *pull;
    uint64_t pulled;
    bool ended;
    bool sized; /* `region.size` is how many bytes there are in all */
    td_region region;
    int owned_fd, scratch_fd;
    char *memory;

    td_input *packed;
    z_stream zlib;
    bool gzip, stream_ended;

    bool has_crc;
    uint32_t crc, expected_crc;

    uint8_t *buffer;
    size_t start, stop; /* of the bytes in it that are not yet taken */
};

td_input *td_input_new(td_pull *pull);
