/* Regroups bytes that come in chunks of any size into whole elements, or whole blocks. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/blocks.h"
#include "common/memory.h"

/* Start with `{.element_size = ...}`. */
typedef struct td_chunks {
    size_t element_size;
    size_t held;                            /* bytes of an element that the last chunk ended in */
    uint8_t element[sizeof(td_q8_0_block)]; /* the largest */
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

/* Widens all the bytes, of a dtype that computes in float32, and hands the floats to `use`. */
static inline void td_chunks_widen(td_chunks *chunks, td_dtype dtype, const char *bytes,
                                   size_t size,
                                   void (*use)(void *state, const void *floats, size_t count),
                                   void *state)
{
    float floats[1024];
    while (size > 0) {
        const void *first;
        size_t count = td_chunks_take(chunks, &bytes, &size, &first) * td_traits(dtype)->block_size;
        for (size_t done = 0; done < count; done += TD_COUNT(floats)) {
            size_t part = TD_MIN(count - done, TD_COUNT(floats));
            td_traits(dtype)->widen((int64_t)part, floats,
                                    (const char *)first + td_dtype_bytes(dtype, done));
            use(state, floats, part);
        }
    }
}
