/* The draws of dropout, which are too many to make one at a time. */
#pragma once

#include "daemon/ops/cpu/isa.h"
#include "daemon/ops/shapes/generators.h"

/* Gives what td_draw_pair() does for TD_KEEP_OR_DROP, for `pairs` numbers from `first` on. */
typedef void td_noise_loop(const td_draw *d, int64_t first, int64_t pairs, td_generated *values);
TD_SIMD_DECLARE(td_noise_loop, td_noise);
