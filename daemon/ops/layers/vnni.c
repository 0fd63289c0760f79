/* One row times a quantized matrix, with AVX-512's dot products of bytes (VNNI). Converting every
 * code to a float would take twice the instructions, and longer than reading the matrix does.
 *
 * Each block of the row becomes a power of two times integers of 21 bits, in three signed bytes. A
 * vector holds the same block of four lines, with four lanes for each. */
#include "common/half.h"
#include "daemon/ops/layers/decode.h"

#define VNNI __attribute__((target("avx512vnni")))

enum {
    GROUP = 4,  /* lines in a vector */
    GROUPS = 2, /* these take turns, since each step of a sum waits for the last */
    LINES = GROUP * GROUPS,
    DIGITS = 3,
    BITS = 20, /* a lane's sum of eight such magnitudes, each times 128, fits an int32 */
    RUN = 24,  /* blocks whose scales are converted together */
    MOST_BLOCKS = TD_FEW_DEPTH / BLOCK,
};

typedef struct row_block {
    __m128i digits[DIGITS][2]; /* the highest first, for each half of the block */
    __m128i excess;            /* what the sums gain by the codes' being unsigned */
} row_block;

typedef struct row {
    row_block blocks[MOST_BLOCKS];
    _Alignas(64) float scales[MOST_BLOCKS + 1][LINES];
} row;

/* Each group's codes come in two halves. The sums may wrap, but come out right once the excess is
 * taken off. */
VNNI INLINED void dot_codes(const row_block *x, int64_t groups, __m512i codes[][2], __m512i *sums)
{
    UNROLLED(d, DIGITS)
    UNROLLED(half, 2)
    UNROLLED(g, groups)
    {
        if (half == 0)
            sums[g] = d ? _mm512_slli_epi32(sums[g], 8) : _mm512_setzero_si512();
        sums[g] = _mm512_dpbusd_epi32(sums[g], codes[g][half],
                                      _mm512_broadcast_i32x4(x->digits[d][half]));
    }
}

/* Fails for a block that is not finite, or so small that its scale times a line's could underflow.
 */
VNNI static bool convert_row(const td_narrow_product *p, row *to)
{
    const __m512i zero_code = _mm512_set1_epi8(p->dtype == TD_Q8_0 ? -128 : 8);
    const __m512i carries = _mm512_set1_epi32(0x8080); /* they make the lower bytes signed */
    const int64_t blocks = p->depth / BLOCK;
    memset(to->scales[blocks], 0, sizeof to->scales[blocks]);
    for (int64_t b = 0; b < blocks; b++) {
        const T x[] = {LOAD(p->left + b * BLOCK), LOAD(p->left + b * BLOCK + LANES)};
        const int most =
            _mm512_reduce_max_epi32(_mm512_max_epi32((__m512i)ABS(x[0]), (__m512i)ABS(x[1])));
        if (most >= (int)td_float_bits(INFINITY) || (most && most < (int)td_float_bits(0x1p-80F)))
            return false;
        const T exponent = K(most ? (most >> 23) - 126 - BITS : 0);
        _mm256_store_ps(to->scales[b], _mm512_castps512_ps256(_mm512_scalef_ps(K(1), exponent)));
        row_block *block = &to->blocks[b];
        UNROLLED(half, 2)
        {
            __m512i whole = _mm512_cvtps_epi32(_mm512_scalef_ps(x[half], -exponent));
            whole = _mm512_xor_si512(_mm512_add_epi32(whole, carries), carries);
            for (int d = DIGITS; d-- > 0; whole = _mm512_srli_epi32(whole, 8))
                block->digits[d][half] = _mm512_cvtepi32_epi8(whole);
        }
        __m512i excess;
        dot_codes(block, 1, (__m512i[][2]){{zero_code, zero_code}}, &excess);
        block->excess = _mm512_castsi512_si128(excess);
    }
    return true;
}

/* Sixteen bytes of each line of a group. */
INLINED __m512i gather(const char *const *lines, int64_t offset)
{
    __m512i bytes = _mm512_castsi128_si512((__m128i)load_bytes(lines[0] + offset));
    bytes = _mm512_inserti32x4(bytes, (__m128i)load_bytes(lines[1] + offset), 1);
    bytes = _mm512_inserti32x4(bytes, (__m128i)load_bytes(lines[2] + offset), 2);
    return _mm512_inserti32x4(bytes, (__m128i)load_bytes(lines[3] + offset), 3);
}

VNNI INLINED void dot_block(td_dtype dtype, const char *const *lines, int64_t offset,
                            const row_block *x, const float *scales, T *sums)
{
    const __m512i spread = _mm512_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3);
    __m512i codes[GROUPS][2], dots[GROUPS];
    UNROLLED(l, LINES)
    __builtin_prefetch(lines[l] + offset + BYTES_AHEAD, 0, 2);
    UNROLLED(g, GROUPS)
    {
        __m512i bytes = gather(lines + g * GROUP, offset + 2);
        if (dtype == TD_Q8_0) {
            codes[g][0] = bytes ^ _mm512_set1_epi8(-128);
            codes[g][1] = gather(lines + g * GROUP, offset + 18) ^ _mm512_set1_epi8(-128);
        } else {
            codes[g][0] = bytes & _mm512_set1_epi8(15);
            codes[g][1] = _mm512_srli_epi32(bytes, 4) & _mm512_set1_epi8(15);
        }
    }
    dot_codes(x, GROUPS, codes, dots);
    UNROLLED(g, GROUPS)
    {
        T own = _mm512_castps128_ps512(_mm_load_ps(scales + g * GROUP));
        T dot = _mm512_cvtepi32_ps(_mm512_sub_epi32(dots[g], _mm512_broadcast_i32x4(x->excess)));
        sums[g] = MULADD(dot, _mm512_permutexvar_ps(spread, own), sums[g]);
    }
}

/* The scales of some blocks of each line, times those of the row. */
INLINED void convert_scales(td_dtype dtype, const char *const *lines, const row *x, int64_t first,
                            int64_t count, uint16_t *halves, float *scales)
{
    for (int64_t b = 0; b < count; b++)
        UNROLLED(l, LINES)
        {
            uint16_t half = 0;
            memcpy(&half, lines[l] + (first + b) * block_bytes(dtype), sizeof half);
            /* The compiler would otherwise gather them with vector instructions. */
            ((volatile uint16_t *)halves)[b * LINES + l] = half;
        }
    for (int64_t b = 0; b < count; b += LANES / LINES) {
        T own = from_float16((const char *)(halves + b * LINES));
        /* An infinite scale gives NaN, as a sum of that block's elements would. */
        STORE(scales + b * LINES, MULADD(own, K(0), own) * LOAD(x->scales[first + b]));
    }
}

/* The lines are far apart, as in narrow_loops.c, and the last is repeated if there are fewer. */
VNNI INLINED void dot_lines(td_dtype dtype, const td_narrow_product *p, const row *x)
{
    const int64_t apart = (p->columns + LINES - 1) / LINES, blocks = p->depth / BLOCK;
    _Alignas(64) uint16_t halves[RUN * LINES] = {0};
    _Alignas(64) float scales[RUN * LINES];
    for (int64_t line = 0; line < apart; line++) {
        const char *lines[LINES];
        UNROLLED(l, LINES)
        lines[l] = p->right + TD_MIN(line + l * apart, p->columns - 1) * p->line_bytes;
        T sums[GROUPS] = {0};
        for (int64_t first = 0; first < blocks; first += RUN) {
            const int64_t count = TD_MIN(RUN, blocks - first);
            convert_scales(dtype, lines, x, first, count, halves, scales);
            for (int64_t b = 0; b < count; b++)
                dot_block(dtype, lines, (first + b) * block_bytes(dtype), x->blocks + first + b,
                          scales + b * LINES, sums);
        }
        float totals[GROUPS * LANES];
        UNROLLED(g, GROUPS)
        {
            T pairs = sums[g] + _mm512_permute_ps(sums[g], _MM_SHUFFLE(2, 3, 0, 1));
            STORE(totals + g * LANES, pairs + _mm512_permute_ps(pairs, _MM_SHUFFLE(1, 0, 3, 2)));
        }
        for (int64_t l = 0; l < LINES && line + l * apart < p->columns; l++)
            p->out[line + l * apart] += totals[l * LANES / GROUP];
    }
}

VNNI static bool add_product(const td_narrow_product *product)
{
    const td_narrow_product p = *product; /* a copy, which no store can change */
    row x;
    prefetch_starts(&p, LINES);
    if (!convert_row(&p, &x))
        return false;
    if (p.dtype == TD_Q8_0)
        dot_lines(TD_Q8_0, &p, &x);
    else
        dot_lines(TD_Q4_0, &p, &x);
    return true;
}

bool td_vnni_add_product(const td_narrow_product *p)
{
    return p->rows == 1 && p->transposed && td_dtype_has_blocks(p->dtype) &&
           __builtin_cpu_supports("avx512vnni") && add_product(p);
}
