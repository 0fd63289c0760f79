/* This file is compiled once for each instruction set. */
#include "daemon/ops/shapes/noise.h"

void TD_SIMD(td_noise)(const td_draw *d, int64_t first, int64_t pairs, td_generated *values)
{
    /* A fraction is a whole number of 2^-53, and vectors compare those without converting them. */
    const int64_t least = (int64_t)ceil(d->low.real * 0x1p53), kept = d->high.integer;
    const uint64_t seed = (uint64_t)d->seed;
    for (int64_t i = 0; i < pairs; i++) {
        td_random_block block = td_philox(seed, TD_KEEP_OR_DROP, (uint64_t)(first + i));
        values[2 * i].integer = (int64_t)(block.bits[0] >> 11) >= least ? kept : 0;
        values[2 * i + 1].integer = (int64_t)(block.bits[1] >> 11) >= least ? kept : 0;
    }
}
