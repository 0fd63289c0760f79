/* Stamps vectors.inc out. This file is compiled once for each instruction set. */
#include "daemon/ops/layers/vectors.h"

#include "daemon/ops/cpu/simd.h"

enum {
    RUNS = 4
};

#define EACH_RUN(runs) _Pragma("GCC unroll 4") for (int run = 0; run < (runs); run++)

#define TD_TEMPLATE "daemon/ops/layers/vectors.inc"
#include "daemon/ops/cpu/stamp.h"

const td_vector_loop_set TD_SIMD(td_vector_loops) = {{dot_f32, mix_f32}, {dot_f64, mix_f64}};
