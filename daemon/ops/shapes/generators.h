/* Elements that depend only on their positions, for every device. See cuda/jobs.h on the fields. */
#pragma once

#include "daemon/ops/shapes/philox.h"

typedef union td_generated {
    int64_t integer;
    double real;
} td_generated;

/* The elements from `turn` on are counted back from `end`, unless they are `whole`. */
typedef struct td_sequence {
    int64_t whole, count, turn;
    td_generated start, step, end;
} td_sequence;

TD_INLINE td_generated td_sequence_at(const td_sequence *q, int64_t at)
{
    td_generated value;
    if (q->whole)
        value.integer =
            (int64_t)((uint64_t)q->start.integer + (uint64_t)q->step.integer * (uint64_t)at);
    else if (at < q->turn)
        value.real = q->start.real + q->step.real * (double)at;
    else
        value.real = q->end.real - q->step.real * (double)(q->count - 1 - at);
    return value;
}

/* `whole` ones lie from `low` up to `high`. For TD_KEEP_OR_DROP, `low` is the chance of a zero, and
 * `high` the other value. Fractions have `digits` binary digits. */
typedef struct td_draw {
    int64_t whole, distribution, seed, digits;
    td_generated low, high;
} td_draw;

/* The elements 2 * number and 2 * number + 1. */
TD_INLINE void td_draw_pair(const td_draw *d, int64_t number, td_generated *pair)
{
    td_random_block block =
        td_philox((uint64_t)d->seed, (uint64_t)d->distribution, (uint64_t)number);
    if (d->distribution == TD_NORMAL) {
        td_random_normals(block, &pair[0].real, &pair[1].real);
        return;
    }
    for (int k = 0; k < 2; k++) {
        if (d->whole)
            pair[k].integer = td_random_integer(block.bits[k], d->low.integer, d->high.integer);
        else if (d->distribution == TD_KEEP_OR_DROP)
            pair[k].real = (td_random_fraction(block.bits[k], 53) >= d->low.real) * d->high.real;
        else
            pair[k].real = td_random_fraction(block.bits[k], (int)d->digits);
    }
}
