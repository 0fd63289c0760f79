/* The loops of every formula, and the folds, for one element type. */

#define TD_ANY TD_HERE
#if TD_IS_REAL
#define TD_REAL TD_HERE
#define TD_WHOLE(...)
#define HIGHEST INFINITY
#define LOWEST (-INFINITY)
#else
#define TD_REAL(...)
#define TD_WHOLE TD_HERE
#define HIGHEST INT64_MAX
#define LOWEST INT64_MIN
#endif
#define TD_ALSO_WHOLE TD_WHOLE

#define TAKE_1 const S *a_at = operands[0];
#define TAKE_2 TAKE_1 const S *b_at = operands[1];
#define TAKE_3 TAKE_2 const S *c_at = operands[2];
#define TAKE_4 TAKE_3 const S *d_at = operands[3];
#define TAKE_5 TAKE_4 const S *e_at = operands[4];
#define NAMES_1 __attribute__((unused)) T a
#define NAMES_2 NAMES_1, T b
#define NAMES_3 NAMES_2, T c
#define NAMES_4 NAMES_3, T d
#define NAMES_5 NAMES_4, T e
#define READ_1(i) LOAD(a_at + (i))
#define READ_2(i) READ_1(i), LOAD(b_at + (i))
#define READ_3(i) READ_2(i), LOAD(c_at + (i))
#define READ_4(i) READ_3(i), LOAD(d_at + (i))
#define READ_5(i) READ_4(i), LOAD(e_at + (i))

static inline void F(put)(S *to, T vector, bool bypass)
{
    if (bypass)
        STORE_PAST_CACHE(to, vector);
    else
        STORE(to, vector);
}

/* Asks for two vectors that a loop will reach soon. A processor's own prefetching stops at the end of
 * each page, and leaves a formula and the memory to wait for each other. */
static inline void F(prefetch)(const void *start, int64_t i)
{
    const char *ahead = (const char *)((const S *)start + i) + 2048;
    __builtin_prefetch(ahead);
    if (TD_VECTOR_BYTES == 64)
        __builtin_prefetch(ahead + 64);
}

/* Two vectors at a time, because a long formula on one would mostly wait for its own results. */
#define TD_HERE(name, arity, ...)                                                                  \
    static inline __attribute__((always_inline)) T F(formula_##name)(NAMES_##arity)                \
    {                                                                                              \
        return (__VA_ARGS__);                                                                      \
    }                                                                                              \
    static void F(loop_##name)(int64_t count, void *out, const void *const *operands, bool bypass) \
    {                                                                                              \
        const void *other = operands[(arity) > 1], *written = bypass ? other : out;                \
        TAKE_##arity for (int64_t i = 0; i < count; i += 2 * LANES)                                \
        {                                                                                          \
            F(prefetch)(a_at, i);                                                                  \
            F(prefetch)(written, i);                                                               \
            if ((arity) > 1)                                                                       \
                F(prefetch)(other, i);                                                             \
            T first = F(formula_##name)(READ_##arity(i));                                          \
            T second = F(formula_##name)(READ_##arity(i + LANES));                                 \
            F(put)((S *)out + i, first, bypass);                                                   \
            F(put)((S *)out + i + LANES, second, bypass);                                          \
        }                                                                                          \
    }
#include "daemon/ops/formulas/all.def"
#undef TD_HERE

/* Four running vectors hide the latency of `join`. Several rows are read side by side, since a
 * processor fetches more at once from several pages. */
#define FOLDED_ROWS (TD_VECTOR_BYTES == 64 ? 4 : 2)
#define EACH_OF(i, count) _Pragma("GCC unroll 4") for (int64_t i = 0; i < (count); i++)
#define FOLD(name, identity, join)                                                                 \
    static inline __attribute__((always_inline)) void F(fold_some_##name)(                         \
        int rows, int64_t length, S *out, const S *in)                                             \
    {                                                                                              \
        T running[FOLDED_ROWS][4];                                                                 \
        EACH_OF(r, rows) EACH_OF(v, 4) running[r][v] = K(identity);                                \
        int64_t whole = 0;                                                                         \
        for (; whole + 4 * LANES <= length; whole += 4 * LANES)                                    \
            EACH_OF(v, 4) EACH_OF(r, rows)                                                         \
                running[r][v] = join(running[r][v], LOAD(in + r * length + whole + v * LANES));    \
        EACH_OF(r, rows) {                                                                         \
            T w = running[r][0];                                                                   \
            for (int64_t i = whole; i < length; i += LANES)                                        \
                w = join(w, LOAD_SOME(in + r * length + i, length - i, identity));                 \
            w = join(join(w, running[r][1]), join(running[r][2], running[r][3]));                  \
            _Pragma("GCC unroll 4") for (int apart = LANES / 2; apart > 0; apart /= 2)             \
                w = join(w, SWAP_LANES(w, apart));                                                 \
            out[r] = w[0];                                                                         \
        }                                                                                          \
    }                                                                                              \
    static void F(fold_##name)(int64_t rows, int64_t length, void *out, const void *values)        \
    {                                                                                              \
        int64_t row = 0;                                                                           \
        for (; row + FOLDED_ROWS <= rows; row += FOLDED_ROWS)                                      \
            F(fold_some_##name)(FOLDED_ROWS, length, (S *)out + row,                               \
                                (const S *)values + row * length);                                 \
        for (; row < rows; row++)                                                                  \
            F(fold_some_##name)(1, length, (S *)out + row, (const S *)values + row * length);      \
    }
#define PLUS(x, y) ((x) + (y))
#define TIMES(x, y) ((x) * (y))
FOLD(sum, 0, PLUS)
FOLD(product, 1, TIMES)
FOLD(maximum, LOWEST, MAXIMUM)
FOLD(minimum, HIGHEST, MINIMUM)

#define TD_HERE(name, arity, ...) [TD_FORMULA_##name] = {F(loop_##name), arity},
const td_loops TD_JOIN(TD_JOIN(F(td_loops), _), TD_ISA) = {
    {
#include "daemon/ops/formulas/all.def"
    },
    F(fold_sum),
    F(fold_product),
    F(fold_maximum),
    F(fold_minimum),
};

#undef TD_HERE
#undef TD_REAL
#undef TD_WHOLE
#undef HIGHEST
#undef LOWEST
