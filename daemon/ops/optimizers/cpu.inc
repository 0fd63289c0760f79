/* Runs the formulas over a block of elements of one type. */
#include "daemon/ops/optimizers/formulas.inc"

static inline __attribute__((always_inline)) void
F(sweep)(T (*formula)(const double *, T, T, T *), const td_settings *settings, const block *b)
{
    /* Copies that the stores cannot alias, so that what depends on them leaves the loop. */
    const td_settings h = *settings;
    const int64_t count = b->count;
    const S *parameter = b->parameter, *gradient = b->gradient;
    S *result = b->result, *m0 = b->moments[0], *m1 = b->moments[1], *m2 = b->moments[2];

    for (int64_t i = 0; i < count; i += LANES) {
        int64_t left = count - i;
        T m[TD_MAX_MOMENTS] = {m0 ? LOAD_SOME(m0 + i, left, 0) : K(0),
                               m1 ? LOAD_SOME(m1 + i, left, 0) : K(0),
                               m2 ? LOAD_SOME(m2 + i, left, 0) : K(0)};
        T p = LOAD_SOME(parameter + i, left, 0);
        T g = F(direction)(h.at, p, LOAD_SOME(gradient + i, left, 0));
        STORE_SOME(result + i, left, formula(h.at, p, g, m));
        if (m0)
            STORE_SOME(m0 + i, left, m[0]);
        if (m1)
            STORE_SOME(m1 + i, left, m[1]);
        if (m2)
            STORE_SOME(m2 + i, left, m[2]);
    }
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
