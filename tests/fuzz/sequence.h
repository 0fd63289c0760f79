/* An input of the target for commands is a sequence of records: a byte of flags, two bytes of
 * length, big-endian, and a packed envelope. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TD_FUZZ_MAX_RECORDS = 64,
    TD_FUZZ_RECORD_HEAD = 3,
};

enum {
    TD_FUZZ_TO_W1 = 1 << 0,
    TD_FUZZ_AS_WORKER = 1 << 1, /* the other one, and not the admin */
    TD_FUZZ_PIPELINED = 1 << 2, /* the next follows before the loop turns */
    TD_FUZZ_CANCELS = 1 << 3,   /* the request before it */
    TD_FUZZ_HANGS_UP = 1 << 4,
    TD_FUZZ_HURRIED = 1 << 5, /* its deadline passes at once */
    TD_FUZZ_FILLING = 3 << 6, /* picks its tensors' bytes */
};

typedef struct td_fuzz_record {
    uint8_t flags;
    const uint8_t *bytes;
    size_t size;
} td_fuzz_record;

/* Gives their number. */
static inline size_t td_fuzz_split(const uint8_t *data, size_t size, td_fuzz_record *records)
{
    size_t count = 0;
    while (count < TD_FUZZ_MAX_RECORDS && size >= TD_FUZZ_RECORD_HEAD) {
        size_t length = (size_t)data[1] << 8 | data[2];
        if (length > size - TD_FUZZ_RECORD_HEAD)
            break;
        records[count++] = (td_fuzz_record){data[0], data + TD_FUZZ_RECORD_HEAD, length};
        data += TD_FUZZ_RECORD_HEAD + length;
        size -= TD_FUZZ_RECORD_HEAD + length;
    }
    return count;
}
