/* Instruction sets. The files in meson's `ops_simd_sources` are compiled once for each. */
#pragma once

#include "daemon/ops/arg.h"

typedef enum td_isa {
    TD_ISA_BASELINE,
    TD_ISA_AVX2,
    TD_ISA_AVX512,
} td_isa;

/* The best that this processor has. */
td_isa td_isa_best(void);

/* Such a file defines `TD_SIMD(name)`, a function or a table. A header declares every copy with
 * `TD_SIMD_DECLARE(type, name)`, and `TD_SIMD_PICK(name)` points to the best. */
#define TD_SIMD(name) TD_JOIN(name##_, TD_ISA)
#ifdef __x86_64__
#define TD_SIMD_DECLARE(type, name) extern type name##_baseline, name##_avx2, name##_avx512
#define TD_SIMD_FOR(isa, name)               \
    ((isa) == TD_ISA_AVX512 ? &name##_avx512 \
     : (isa) == TD_ISA_AVX2 ? &name##_avx2   \
                            : &name##_baseline)
#else
#define TD_SIMD_DECLARE(type, name) extern type name##_baseline
#define TD_SIMD_FOR(isa, name) ((void)(isa), &name##_baseline)
#endif
#define TD_SIMD_PICK(name) TD_SIMD_FOR(td_isa_best(), name)
