/* Tensors whose elements depend only on their positions: sequences and random numbers. */
#pragma once

#include "daemon/ops/op.h"
#include "daemon/ops/shapes/generators.h"

enum {
    TD_GENERATED_BLOCK = 512
};

static inline td_generated td_generated_of(const td_arg *number, bool whole)
{
    return whole ? (td_generated){.integer = number->integer}
                 : (td_generated){.real = number->real};
}

/* Gives the elements from position `first`, which is even. It may round `count` up to be even. */
typedef void td_generator(const td_arg *args, int64_t first, int64_t count, td_generated *values);

/* Fills the application's result on the host. `given` is TD_INT64 or TD_FLOAT64: what the generator
 * writes. */
void td_cpu_generate(td_scope *s, const td_application *app, td_generator *generator,
                     td_dtype given);
