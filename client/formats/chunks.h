/* Regroups bytes that come in chunks of any size into whole elements. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/memory.h"

/* Start with `{.element_size = ...}`. */
typedef struct td_chunks {
    size_t element_size;
    size_t held; /* bytes of an element that the last chunk ended in */
    uint8_t element[8];
} td_chunks;

/* Takes some of the `*size` bytes at `*bytes`, which must not be none, and returns how many whole
 * elements are ready at `*elements`. */
static inline size_t td_chunks_take(td_chunks *chunks, const char **bytes, size_t *size,
                                    const void **elements)
{
    size_t count = *size / chunks->element_size;
    size_t taken = count * chunks->element_size;
    *elements = *bytes;
    if (chunks->held > 0 || count == 0) {
        taken = TD_MIN(*size, chunks->element_size - chunks->held);
        memcpy(chunks->element + chunks->held, *bytes, taken);
        chunks->held = (chunks->held + taken) % chunks->element_size;
        *elements = chunks->element;
        count = chunks->held == 0;
    }
    *bytes += taken;
    *size -= taken;
    return count;
}
