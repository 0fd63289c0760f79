/* Integer formulas that need branches. They work on one value, and are defined for all of them:
 * kernels report a zero divisor themselves. */
#pragma once

#include <stdint.h>

#include "common/portable.h"

TD_INLINE int64_t td_quotient(int64_t a, int64_t b)
{
    if (b == -1)
        return (int64_t)(0 - (uint64_t)a);
    return b == 0 ? 0 : a / b;
}

/* It has the sign of `a`. */
TD_INLINE int64_t td_leftover(int64_t a, int64_t b)
{
    return b == 0 || b == -1 ? 0 : a % b;
}

TD_INLINE int64_t td_power(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1;
    uint64_t square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1) {
        result *= bits & 1 ? square : 1;
        square *= square;
    }
    return (int64_t)result;
}

/* A negative distance, like a long one, shifts every bit out. */
TD_INLINE int64_t td_shift_left(int64_t a, int64_t distance)
{
    return (uint64_t)distance < 64 ? (int64_t)((uint64_t)a << distance) : 0;
}

TD_INLINE int64_t td_shift_right(int64_t a, int64_t distance)
{
    return a >> ((uint64_t)distance < 64 ? distance : 63);
}
