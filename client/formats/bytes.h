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
