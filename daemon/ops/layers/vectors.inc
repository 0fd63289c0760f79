/* The loops of vectors.h, for one element type. Each inner function takes `runs` lines, which start
 * with line `first` and are `apart` lines apart. */

static inline __attribute__((always_inline)) void F(dot_runs)(const td_matrix_lines *l, int64_t first,
                                                              int64_t apart, int runs)
{
    const S *vector = l->vector, *line = (const S *)l->matrix + first * l->step;
    const int64_t length = l->length, gap = apart * l->step;
    T sums[RUNS] = {0}, others[RUNS] = {0};
    int64_t at = 0;
    for (; at + 2 * LANES <= length; at += 2 * LANES) {
        T x = LOAD(vector + at), y = LOAD(vector + at + LANES);
        EACH_RUN(runs) {
            sums[run] = MULADD(LOAD(line + run * gap + at), x, sums[run]);
            others[run] = MULADD(LOAD(line + run * gap + at + LANES), y, others[run]);
        }
    }
    for (; at < length; at += LANES) {
        T x = LOAD_SOME(vector + at, length - at, 0);
        EACH_RUN(runs)
            sums[run] = MULADD(LOAD_SOME(line + run * gap + at, length - at, 0), x, sums[run]);
    }
    EACH_RUN(runs)
        ((S *)l->out)[first + run * apart] += SUM_LANES(sums[run] + others[run]);
}

static inline __attribute__((always_inline)) void F(mix_runs)(const td_matrix_lines *l, int64_t first,
                                                              int64_t apart, int runs)
{
    const S *line = (const S *)l->matrix + first * l->step;
    const int64_t length = l->length, gap = apart * l->step;
    S *out = l->out;
    T factors[RUNS];
    EACH_RUN(runs)
        factors[run] = K(((const S *)l->vector)[first + run * apart]);
    int64_t at = 0;
    for (; at + LANES <= length; at += LANES) {
        T sum = LOAD(out + at);
        EACH_RUN(runs)
            sum = MULADD(LOAD(line + run * gap + at), factors[run], sum);
        STORE(out + at, sum);
    }
    if (at < length) {
        T sum = LOAD_SOME(out + at, length - at, 0);
        EACH_RUN(runs)
            sum = MULADD(LOAD_SOME(line + run * gap + at, length - at, 0), factors[run], sum);
        STORE_SOME(out + at, length - at, sum);
    }
}

#define DEFINE_LOOP(name)                                       \
    static void F(name)(const td_matrix_lines *l)                      \
    {                                                           \
        const int64_t apart = l->count / RUNS;                  \
        for (int64_t line = 0; line < apart; line++)            \
            F(name##_runs)(l, line, apart, RUNS);               \
        for (int64_t line = RUNS * apart; line < l->count; line++) \
            F(name##_runs)(l, line, 0, 1);                      \
    }
DEFINE_LOOP(dot)
DEFINE_LOOP(mix)
#undef DEFINE_LOOP
