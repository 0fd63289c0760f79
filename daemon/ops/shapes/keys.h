/* For sorting, on every device: keys whose order as unsigned integers is that of the values. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "common/portable.h"

TD_INLINE uint64_t td_real_key(double value)
{
    if (value != value)
        return UINT64_MAX;
    uint64_t magnitude, middle = (uint64_t)1 << 63;
    memcpy(&magnitude, &value, sizeof magnitude);
    magnitude &= middle - 1;
    /* Subtracting keeps the low bits that are zero in narrow types, and the sort skips those. */
    return value < 0 ? middle - magnitude : middle + magnitude;
}

TD_INLINE uint64_t td_whole_key(int64_t value)
{
    return (uint64_t)value ^ ((uint64_t)1 << 63);
}
