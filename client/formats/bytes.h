/* Integers as files store them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t td_little_endian(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;
    while (size-- > 0)
        value = value << 8 | bytes[size];
    return value;
}

/* Reverses the bytes of each of `count` elements. */
static inline void td_swap_bytes(uint8_t *elements, size_t count, size_t size)
{
    for (; count > 0; count--, elements += size) {
        for (size_t i = 0; i < size / 2; i++) {
            uint8_t byte = elements[i];
            elements[i] = elements[size - 1 - i];
            elements[size - 1 - i] = byte;
        }
    }
}
