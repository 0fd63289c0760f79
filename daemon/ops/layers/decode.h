/* Turns 32 elements of a narrow dtype into float32 vectors, exactly, with the instruction set being
 * compiled for. The dtype must be a constant where these functions are inlined. */
#pragma once

#include "daemon/ops/layers/narrow.h"
#include "daemon/ops/layers/unrolled.h"

enum {
    BLOCK = TD_BLOCK_ELEMENTS,
    BLOCK_VECTORS = BLOCK / LANES,
    BYTES_AHEAD = 1024, /* for prefetching, since a processor's own stops at the end of each page */
};

typedef int8_t sixteen_bytes __attribute__((vector_size(16)));

INLINED int64_t block_bytes(td_dtype dtype)
{
    return dtype == TD_Q8_0   ? sizeof(td_q8_0_block)
           : dtype == TD_Q4_0 ? sizeof(td_q4_0_block)
                              : BLOCK * sizeof(uint16_t);
}

INLINED sixteen_bytes load_bytes(const char *from)
{
    sixteen_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
    return bytes;
}

/* Each instruction set has these: a vector from float16s, one from bfloat16s, a block's scale in
 * every lane, and the vector with that index of 16 signed bytes. */
#if TD_VECTOR_BYTES == 64
INLINED T from_float16(const char *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)from));
}

INLINED T from_bfloat16(const char *from)
{
    __m512i words = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i_u *)from));
    return (T)_mm512_slli_epi32(words, 16);
}

INLINED T scale_of(const char *block)
{
    return _mm512_broadcastss_ps(_mm_cvtph_ps((__m128i)load_bytes(block)));
}

INLINED T from_bytes(sixteen_bytes bytes, int64_t index)
{
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32((__m128i)bytes));
}
#elif TD_VECTOR_BYTES == 32
INLINED T from_float16(const char *from)
{
    return _mm256_cvtph_ps((__m128i)load_bytes(from));
}

INLINED T from_bfloat16(const char *from)
{
    return (T)_mm256_slli_epi32(_mm256_cvtepu16_epi32((__m128i)load_bytes(from)), 16);
}

INLINED T scale_of(const char *block)
{
    return _mm256_broadcastss_ps(_mm_cvtph_ps((__m128i)load_bytes(block)));
}

INLINED T from_bytes(sixteen_bytes bytes, int64_t index)
{
    __m128i all = (__m128i)bytes;
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(index ? _mm_unpackhi_epi64(all, all) : all));
}
#elif defined(__aarch64__)
INLINED T from_float16(const char *from)
{
    return (T)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8((const uint8_t *)from)));
}

INLINED T from_bfloat16(const char *from)
{
    return (T)vshll_n_u16(vreinterpret_u16_u8(vld1_u8((const uint8_t *)from)), 16);
}

INLINED T scale_of(const char *block)
{
    return K(from_float16(block)[0]);
}

INLINED T from_bytes(sixteen_bytes bytes, int64_t index)
{
    int8x16_t all = (int8x16_t)bytes;
    int16x8_t half = index / 2 ? vmovl_high_s8(all) : vmovl_s8(vget_low_s8(all));
    return (T)vcvtq_f32_s32(index % 2 ? vmovl_high_s16(half) : vmovl_s16(vget_low_s16(half)));
}
#else
typedef uint32_t four_words __attribute__((vector_size(16)));

INLINED four_words load_halves(const char *from)
{
    uint16_t halves __attribute__((vector_size(8)));
    memcpy(&halves, from, sizeof halves);
    return __builtin_convertvector(halves, four_words);
}

/* As td_float16_to_float(). */
INLINED T from_float16(const char *from)
{
    four_words halves = load_halves(from);
    MASK magnitude = (MASK)(halves & 0x7fff);
    MASK normal = ((magnitude << 13) + ((127 - 15) << 23)) | ((magnitude >= 0x7c00) & 0x7f800000);
    T subnormal = __builtin_convertvector(magnitude, T) * K(0x1p-24);
    return (T)((four_words)SELECT(magnitude < 0x400, subnormal, (T)normal) | halves >> 15 << 31);
}

INLINED T from_bfloat16(const char *from)
{
    return (T)(load_halves(from) << 16);
}

INLINED T scale_of(const char *block)
{
    return K(from_float16(block)[0]);
}

INLINED T from_bytes(sixteen_bytes bytes, int64_t index)
{
    const int64_t at = 4 * index;
    return __builtin_convertvector((MASK){bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]},
                                   T);
}
#endif

INLINED void decode_codes(T scale, sixteen_bytes first, sixteen_bytes second, T *values)
{
    UNROLLED(v, BLOCK_VECTORS / 2)
    {
        values[v] = scale * from_bytes(first, v);
        values[v + BLOCK_VECTORS / 2] = scale * from_bytes(second, v);
    }
}

INLINED void decode_nibbles(T scale, sixteen_bytes codes, T *values)
{
#if TD_VECTOR_BYTES == 64
    /* All 16 values fit one vector, and a permutation reads only four bits of each index. */
    T table = scale * (T){-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
    __m512i indices = _mm512_cvtepu8_epi32((__m128i)codes);
    values[0] = _mm512_permutexvar_ps(indices, table);
    values[1] = _mm512_permutexvar_ps(_mm512_srli_epi32(indices, 4), table);
#else
    typedef uint16_t pairs __attribute__((vector_size(16)));
    decode_codes(scale, (codes & 15) - 8, ((sixteen_bytes)((pairs)codes >> 4) & 15) - 8, values);
#endif
}

INLINED void decode(td_dtype dtype, const char *from, T values[BLOCK_VECTORS])
{
    const char *codes = from + sizeof(uint16_t);
    if (dtype == TD_Q8_0) {
        decode_codes(scale_of(from), load_bytes(codes), load_bytes(codes + 16), values);
    } else if (dtype == TD_Q4_0) {
        decode_nibbles(scale_of(from), load_bytes(codes), values);
    } else {
        UNROLLED(v, BLOCK_VECTORS)
        {
            const char *halves = from + v * LANES * (int64_t)sizeof(uint16_t);
            values[v] = dtype == TD_FLOAT16 ? from_float16(halves) : from_bfloat16(halves);
        }
    }
}

/* Whether a line may end within 32 elements. */
INLINED bool has_tails(td_dtype dtype)
{
    return dtype == TD_FLOAT16 || dtype == TD_BFLOAT16;
}

/* As decode(), where `count` elements are left of the line. Zeros stand for those after them. */
INLINED void decode_some(td_dtype dtype, const char *from, int64_t count, T values[BLOCK_VECTORS])
{
    uint16_t padded[BLOCK];
    if (__builtin_expect(has_tails(dtype) && count < BLOCK, 0)) {
        memset(padded, 0, sizeof padded);
        from = memcpy(padded, from, (size_t)count * sizeof *padded);
    }
    decode(dtype, from, values);
}

/* For a kernel that is about to read so many equal shares of a transposed matrix side by side. */
INLINED void prefetch_starts(const td_narrow_product *p, int64_t shares)
{
    const int64_t apart = (p->columns + shares - 1) / shares * p->line_bytes;
    for (int64_t at = 0; at < TD_MIN(BYTES_AHEAD, apart); at += 64)
        UNROLLED(share, shares)
    __builtin_prefetch(p->right + share * apart + at, 0, 2);
}

/* Calls `function(dtype, ...)` with the product's dtype as a constant. */
#define WITH_DTYPE(p, function, ...)            \
    do {                                        \
        if ((p)->dtype == TD_FLOAT16)           \
            function(TD_FLOAT16, __VA_ARGS__);  \
        else if ((p)->dtype == TD_BFLOAT16)     \
            function(TD_BFLOAT16, __VA_ARGS__); \
        else if ((p)->dtype == TD_Q8_0)         \
            function(TD_Q8_0, __VA_ARGS__);     \
        else                                    \
            function(TD_Q4_0, __VA_ARGS__);     \
    } while (0)
