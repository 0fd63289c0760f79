/* Works out what windows cover, and stamps planes.inc out. This file is compiled once for each
 * instruction set. */
#include "daemon/ops/layers/planes.h"

#include "daemon/ops/cpu/simd.h"

enum {
    LONG_LINE = 1 << 24 /* taps in a line of windows; fewer take too little time to poll among */
};

/* The part of one tap's row of an unfolded patch that is not padding: `runs` runs of `length`. */
typedef struct tap {
    int64_t runs, length;
    int64_t in_row, row_step;             /* where the runs start in the row */
    int64_t in_plane, plane_step, stride; /* where they lie in a plane */
    /* Whether the runs are as far apart in the plane as in the row, so that they can be moved
     * as one, gaps and all. */
    bool aligned;
} tap;

static tap tap_of(const td_patch *patch, int64_t number)
{
    const td_axis *axes = patch->window->axes;
    const int64_t taps[] = {number / axes[1].kernel, number % axes[1].kernel};
    td_points spans[2];
    for (int i = 0; i < 2; i++) {
        const td_axis *a = &axes[i];
        int64_t start = patch->first[i] * a->stride - a->padding + taps[i] * a->dilation;
        spans[i] = td_points_within(a->size, start, a->stride, patch->count[i]);
        if (spans[i].begin == spans[i].end)
            return (tap){0};
    }
    tap t = {
        .runs = spans[0].end - spans[0].begin,
        .length = spans[1].end - spans[1].begin,
        .in_row = spans[0].begin * patch->count[1] + spans[1].begin,
        .row_step = patch->count[1],
        .in_plane = spans[0].position * axes[1].size + spans[1].position,
        .stride = axes[1].stride,
    };
    t.plane_step = t.runs > 1 ? axes[0].stride * axes[1].size : t.row_step;
    t.aligned = t.stride == 1 && t.plane_step == t.row_step;
    return t;
}

/* From the start of the first run to the end of the last. */
static inline int64_t tap_extent(const tap *t)
{
    return (t->runs - 1) * t->row_step + t->length;
}

/* At least the taps of one line of pooling windows, or LONG_LINE if that is less. */
static int64_t line_work(const td_axis *axes)
{
    double work = (double)axes[1].count + 1;
    for (const td_axis *a = axes; a < axes + 2; a++) {
        int64_t taps = a->kernel ? TD_MIN(a->kernel, a->size) : a->size / TD_MAX(a->count, 1) + 2;
        work *= (double)taps;
    }
    return work < LONG_LINE ? (int64_t)work : LONG_LINE;
}

#define TD_TEMPLATE "daemon/ops/layers/planes.inc"
#define TD_STAMP_INT64
#include "daemon/ops/cpu/stamp.h"

#define FORWARD(suffix)                                                                           \
    .unfold = unfold_##suffix, .fold = fold_##suffix, .fill = fill_##suffix, .max = max_##suffix, \
    .mean = mean_##suffix
#define BACKWARD(suffix) \
    .max_backward = max_backward_##suffix, .mean_backward = mean_backward_##suffix

const td_plane_loop_set TD_SIMD(td_plane_loops) = {
    {FORWARD(f32), BACKWARD(f32)},
    {FORWARD(f64), BACKWARD(f64)},
    {FORWARD(i64)},
};
