/* Random numbers as functions of a seed and a position, so that any thread or device can make any
 * part of a tensor. Elements 2n and 2n + 1 come from the block whose counter is n.
 *
 * The generator is Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as
 * easy as 1, 2, 3" (2011). */
#pragma once

#include <math.h>
#include <stdint.h>

#include "common/portable.h"

/* Each is a stream of its own, so that one seed given to different ops gives unrelated values.
 * Changing a number changes what users' seeds give. */
typedef enum td_distribution {
    TD_UNIFORM = 0,
    TD_NORMAL = 1,
    TD_INTEGERS = 2,
    TD_KEEP_OR_DROP = 3,
    TD_SHUFFLE = 4,
    TD_CHOICE = 5,
} td_distribution;

typedef struct td_random_block {
    uint64_t bits[2];
} td_random_block;

TD_INLINE td_random_block td_philox(uint64_t seed, uint64_t stream, uint64_t counter)
{
    uint32_t key0 = (uint32_t)seed, key1 = (uint32_t)(seed >> 32);
    uint32_t x0 = (uint32_t)counter, x1 = (uint32_t)(counter >> 32);
    uint32_t x2 = (uint32_t)stream, x3 = (uint32_t)(stream >> 32);
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
    for (int round = 0; round < 10; round++) {
        uint64_t product0 = (uint64_t)0xD2511F53U * x0, product1 = (uint64_t)0xCD9E8D57U * x2;
        x0 = (uint32_t)(product1 >> 32) ^ x1 ^ key0;
        x1 = (uint32_t)product1;
        x2 = (uint32_t)(product0 >> 32) ^ x3 ^ key1;
        x3 = (uint32_t)product0;
        key0 += 0x9E3779B9U;
        key1 += 0xBB67AE85U;
    }
    td_random_block block = {{(uint64_t)x1 << 32 | x0, (uint64_t)x3 << 32 | x2}};
    return block;
}

/* From 0 up to 1. With no more binary digits than a dtype has, rounding to it never gives 1. */
TD_INLINE double td_random_fraction(uint64_t bits, int digits)
{
    return (double)(int64_t)(bits >> (64 - digits) << (53 - digits)) * 0x1p-53;
}

/* From `low` up to `high`. */
TD_INLINE int64_t td_random_integer(uint64_t bits, int64_t low, int64_t high)
{
    uint64_t range = (uint64_t)high - (uint64_t)low;
    return (int64_t)((uint64_t)low + (uint64_t)((unsigned __int128)bits * range >> 64));
}

/* The Box-Muller transform. */
TD_INLINE void td_random_normals(td_random_block block, double *first, double *second)
{
    double radius = sqrt(-2 * log(1 - td_random_fraction(block.bits[0], 53)));
    double angle = 2 * M_PI * td_random_fraction(block.bits[1], 53);
    *first = radius * cos(angle);
    *second = radius * sin(angle);
}
