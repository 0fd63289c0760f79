/* Unrolled work on float32 vectors, for files that are compiled once for each instruction set. */
#pragma once

#include "daemon/ops/cpu/simd.h"

#define TD_SUFFIX f32
#define INLINED static inline __attribute__((always_inline))
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; i < (count); i++)

/* Alternates the lanes of the first halves of two vectors, and then of their second halves. */
INLINED void interleave(T x, T y, T *out)
{
#if TD_VECTOR_BYTES == 64
    __m512i lanes = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    out[0] = _mm512_permutex2var_ps(x, lanes, y);
    out[1] = _mm512_permutex2var_ps(x, _mm512_add_epi32(lanes, _mm512_set1_epi32(8)), y);
#elif TD_VECTOR_BYTES == 32
    T low = _mm256_unpacklo_ps(x, y), high = _mm256_unpackhi_ps(x, y);
    out[0] = _mm256_permute2f128_ps(low, high, 0x20);
    out[1] = _mm256_permute2f128_ps(low, high, 0x31);
#else
    out[0] = (T){x[0], y[0], x[1], y[1]};
    out[1] = (T){x[2], y[2], x[3], y[3]};
#endif
}

INLINED void transpose(T *square)
{
    UNROLLED(round, __builtin_ctz(LANES))
    {
        T next[LANES];
        UNROLLED(i, LANES / 2)
        interleave(square[i], square[i + LANES / 2], &next[2 * i]);
        UNROLLED(i, LANES)
        square[i] = next[i];
    }
}
