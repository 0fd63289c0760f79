/* Regroups bytes that come in pieces of any size into whole elements. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/memory.h"

/* Start with `{.element_size = ...}`. */
typedef struct td_pieces {
    size_t element_size;
    size_t held; /* bytes of an element that the last piece ended in */
    uint8_t element[8];
} td_pieces;

/* Takes some of the `*size` bytes at `*bytes`, which must not be none, and returns how many whole
 * elements are ready at `*elements`. */
static inline size_t td_pieces_take(td_pieces *pieces, const char **bytes, size_t *size,
                                    const void **elements)
{
    size_t count = *size / pieces->element_size;
    size_t taken = count * pieces->element_size;
    *elements = *bytes;
    if (pieces->held > 0 || count == 0) {
        taken = TD_MIN(*size, pieces->element_size - pieces->held);
        memcpy(pieces->element + pieces->held, *bytes, taken);
        pieces->held = (pieces->held + taken) % pieces->element_size;
        *elements = pieces->element;
        count = pieces->held == 0;
    }
    *bytes += taken;
    *size -= taken;
    return count;
}
