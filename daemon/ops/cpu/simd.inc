/* The functions behind simd.h's macros, for one element type. */

static inline T F(td_splat)(S value)
{
    /* Subtracting, unlike adding, keeps a negative zero. */
    return value - (T){0};
}

static inline T F(td_select)(MASK test, T yes, T no)
{
    return (T)((test & (MASK)yes) | (~test & (MASK)no));
}

static inline T F(td_load)(const S *from)
{
    T vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

static inline void F(td_store)(S *to, T vector)
{
    memcpy(to, &vector, sizeof vector);
}

static inline T F(td_load_some)(const S *from, int64_t count, S filler)
{
    if (count >= LANES)
        return LOAD(from);
        /* A masked load, in 32-bit words whatever the type, touches nothing past the end. */
#if TD_VECTOR_BYTES == 64
    __mmask16 words = (__mmask16)((1U << (TD_MAX(count, 0) * (int64_t)sizeof(S) / 4)) - 1);
    return (T)_mm512_mask_loadu_epi32((__m512i)K(filler), words, from);
#elif TD_VECTOR_BYTES == 32
    __m256i words = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(count * (int64_t)sizeof(S) / 4)),
                                       _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return SELECT(words, (T)_mm256_maskload_epi32((const int *)from, words), K(filler));
#else
    T vector = K(filler);
    for (int64_t i = 0; i < count; i++)
        vector[i] = from[i];
    return vector;
#endif
}

static inline void F(td_store_some)(S *to, int64_t count, T vector)
{
    if (count >= LANES) {
        STORE(to, vector);
        return;
    }
#if TD_VECTOR_BYTES == 64
    __mmask16 words = (__mmask16)((1U << (TD_MAX(count, 0) * (int64_t)sizeof(S) / 4)) - 1);
    _mm512_mask_storeu_epi32(to, words, (__m512i)vector);
#else
    for (int64_t i = 0; i < count; i++)
        to[i] = vector[i];
#endif
}

/* Lane i gets what was in lane i ^ distance. */
static inline T F(td_swap_lanes)(T vector, int distance)
{
#ifdef __clang__
    T swapped = vector;
    for (int i = 0; i < LANES; i++)
        swapped[i] = vector[i ^ distance];
    return swapped;
#else
    static const S lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return __builtin_shuffle(vector, __builtin_convertvector(LOAD(lanes), MASK) ^ distance);
#endif
}

static inline S F(td_sum_lanes)(T vector)
{
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        vector += SWAP_LANES(vector, distance);
    return vector[0];
}

static inline T F(td_each)(S (*function)(S, S), T x, T y)
{
    for (int64_t i = 0; i < LANES; i++)
        x[i] = function(x[i], y[i]);
    return x;
}

static inline MASK F(td_is_nan)(T x)
{
    T same = x;
    return (MASK)(x != same);
}

static inline T F(td_maximum)(T x, T y)
{
    return SELECT((MASK)(x >= y) | IS_NAN(x), x, y);
}

static inline T F(td_minimum)(T x, T y)
{
    return SELECT((MASK)(x <= y) | IS_NAN(x), x, y);
}
