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

/* Two vectors at a time, because a long formula on one would mostly wait for its own results. */
#define TD_HERE(name, arity, ...)                                                                  \
    static inline __attribute__((always_inline)) T F(formula_##name)(NAMES_##arity)                \
    {                                                                                              \
        return (__VA_ARGS__);                                                                      \
    }                                                                                              \
    static void F(loop_##name)(int64_t count, void *out, const void *const *operands, bool bypass) \
    {                                                                                              \
        TAKE_##arity for (int64_t i = 0; i < count; i += 2 * LANES)                                \
        {                                                                                          \
            T first = F(formula_##name)(READ_##arity(i));                                          \
            T second = F(formula_##name)(READ_##arity(i + LANES));                                 \
            F(put)((S *)out + i, first, bypass);                                                   \
            F(put)((S *)out + i + LANES, second, bypass);                                          \
        }                                                                                          \
    }
#include "daemon/ops/formulas/all.def"
#undef TD_HERE

/* Four running vectors hide the latency of `join`. */
#define FOLD(name, identity, join)                                                         \
    static void F(fold_##name)(int64_t rows, int64_t length, void *out, const void *values) \
    {                                                                                      \
        for (int64_t row = 0; row < rows; row++) {                                         \
            const S *in = (const S *)values + row * length;                                \
            T w = K(identity), x = w, y = w, z = w;                                        \
            int64_t i = 0;                                                                 \
            for (; i + 4 * LANES <= length; i += 4 * LANES) {                              \
                w = join(w, LOAD(in + i));                                                 \
                x = join(x, LOAD(in + i + LANES));                                         \
                y = join(y, LOAD(in + i + 2 * LANES));                                     \
                z = join(z, LOAD(in + i + 3 * LANES));                                     \
            }                                                                              \
            for (; i < length; i += LANES)                                                 \
                w = join(w, LOAD_SOME(in + i, length - i, identity));                      \
            w = join(join(w, x), join(y, z));                                              \
            _Pragma("GCC unroll 4") for (int apart = LANES / 2; apart > 0; apart /= 2)     \
                w = join(w, SWAP_LANES(w, apart));                                         \
            ((S *)out)[row] = w[0];                                                        \
        }                                                                                  \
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
