/* Runs the formulas over a block of elements of one type. */
#include "daemon/ops/optimizers/formulas.inc"

typedef T F(formula)(const double *h, T p, T g, T *m);

/* Updates `some` elements from position `i`, which are at most one vector. */
static inline __attribute__((always_inline)) void
F(advance)(F(formula) * formula, const double *h, const block *b, int64_t i, int64_t some)
{
    S *result = b->result, *m0 = b->moments[0], *m1 = b->moments[1], *m2 = b->moments[2];
    prefetch_after((const S *)b->parameter + i);
    prefetch_after((const S *)b->gradient + i);
    if (m0)
        prefetch_after(m0 + i);
    if (m1)
        prefetch_after(m1 + i);
    if (m2)
        prefetch_after(m2 + i);
    if (!b->bypasses_cache)
        prefetch_after(result + i);
    T m[TD_MAX_MOMENTS] = {m0 ? LOAD_SOME(m0 + i, some, 0) : K(0),
                           m1 ? LOAD_SOME(m1 + i, some, 0) : K(0),
                           m2 ? LOAD_SOME(m2 + i, some, 0) : K(0)};
    T p = LOAD_SOME((const S *)b->parameter + i, some, 0);
    p = formula(h, p, F(direction)(h, p, LOAD_SOME((const S *)b->gradient + i, some, 0)), m);
    if (b->bypasses_cache && some == LANES)
        STORE_PAST_CACHE(result + i, p);
    else
        STORE_SOME(result + i, some, p);
    if (m0)
        STORE_SOME(m0 + i, some, m[0]);
    if (m1)
        STORE_SOME(m1 + i, some, m[1]);
    if (m2)
        STORE_SOME(m2 + i, some, m[2]);
}

static inline __attribute__((always_inline)) void
F(sweep)(F(formula) * formula, const td_settings *settings, const block *given)
{
    /* Copies that the stores cannot alias, so that what depends on them leaves the loop. */
    const td_settings h = *settings;
    const block b = *given;
    int64_t i = 0;
    /* The commonest case has a loop of its own, from which the compiler drops the formula's tests.
     */
    if (formula == F(adam) && h.at[TD_SET_MAXIMIZE] == 0 && h.at[TD_SET_WEIGHT_DECAY] == 0 &&
        h.at[TD_SET_BETA1] > 0.5 && b.moments[0] && b.moments[1] && !b.moments[2]) {
        td_settings plain = h;
        plain.at[TD_SET_MAXIMIZE] = plain.at[TD_SET_WEIGHT_DECAY] = plain.at[TD_SET_AMSGRAD] = 0;
        for (; i + LANES <= b.count; i += LANES)
            F(advance)(formula, plain.at, &b, i, LANES);
    }
    for (; i + LANES <= b.count; i += LANES)
        F(advance)(formula, h.at, &b, i, LANES);
    if (i < b.count)
        F(advance)(formula, h.at, &b, i, b.count - i);
}

static void F(update_block)(const td_update_work *work, const block *b)
{
    switch (work->formula) {
#define SWEEP(name)                            \
    case TD_UPDATE_##name:                     \
        F(sweep)(F(name), &work->settings, b); \
        break;
        TD_EACH_UPDATE(SWEEP)
#undef SWEEP
    }
}
