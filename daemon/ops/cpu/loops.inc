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
#define READ_1 __attribute__((unused)) T a = LOAD(a_at + i)
#define READ_2 READ_1, b = LOAD(b_at + i)
#define READ_3 READ_2, c = LOAD(c_at + i)
#define READ_4 READ_3, d = LOAD(d_at + i)
#define READ_5 READ_4, e = LOAD(e_at + i)

#define TD_HERE(name, arity, ...)                                                     \
    static void F(loop_##name)(int64_t count, void *out, const void *const *operands) \
    {                                                                                 \
        TAKE_##arity for (int64_t i = 0; i < count; i += LANES)                       \
        {                                                                             \
            READ_##arity;                                                             \
            STORE((S *)out + i, (__VA_ARGS__));                                       \
        }                                                                             \
    }
#include "daemon/ops/formulas/all.def"
#undef TD_HERE

/* Four running vectors hide the latency of `join`. */
#define FOLD(name, identity, join)                                           \
    static void F(fold_##name)(int64_t count, void *out, const void *values) \
    {                                                                        \
        const S *in = values;                                                \
        T w = K(identity), x = w, y = w, z = w;                              \
        int64_t i = 0;                                                       \
        for (; i + 4 * LANES <= count; i += 4 * LANES) {                     \
            w = join(w, LOAD(in + i));                                       \
            x = join(x, LOAD(in + i + LANES));                               \
            y = join(y, LOAD(in + i + 2 * LANES));                           \
            z = join(z, LOAD(in + i + 3 * LANES));                           \
        }                                                                    \
        for (; i < count; i += LANES)                                        \
            w = join(w, LOAD_SOME(in + i, count - i, identity));             \
        w = join(join(w, x), join(y, z));                                    \
        T total = w;                                                         \
        for (int64_t lane = 1; lane < LANES; lane++)                         \
            total = join(total, K(w[lane]));                                 \
        *(S *)out = total[0];                                                \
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
