/* Where the windows along one axis of an image lie, for every device. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/memory.h"
#include "common/portable.h"

/* Tap `t` of window `w` is at `w * stride - padding + t * dilation`, if that is within `size`. */
typedef struct td_axis {
    int64_t size;   /* of the image */
    int64_t count;  /* of windows */
    int64_t kernel; /* taps in a window; 0 if the windows adapt, to share the image evenly */
    int64_t stride, padding, dilation;
} td_axis;

/* Those of `count` evenly spaced points that are within an axis: from `begin` up to `end`. */
typedef struct td_points {
    int64_t begin, end;
    int64_t position; /* of the point `begin` */
} td_points;

TD_INLINE td_points td_points_within(int64_t size, int64_t start, int64_t step, int64_t count)
{
    td_points within = {0, count, start};
    if (start < 0) {
        within.begin = TD_MIN(count, (step - 1 - start) / step);
        within.position = start + within.begin * step;
    }
    if (start + (count - 1) * step >= size)
        within.end = TD_MAX(within.begin, start >= size ? 0 : (size - start + step - 1) / step);
    return within;
}

/* The taps of one window. */
TD_INLINE td_points td_taps_within(const td_axis *axis, int64_t window)
{
    return td_points_within(axis->size, window * axis->stride - axis->padding, axis->dilation,
                            axis->kernel);
}

/* The stretch of an axis that one window averages over. */
typedef struct td_stretch {
    int64_t begin, end, weight;
} td_stretch;

TD_INLINE td_stretch td_stretch_of(const td_axis *axis, int64_t window, bool count_padding)
{
    if (axis->kernel == 0) {
        int64_t begin = window * axis->size / axis->count;
        int64_t end = ((window + 1) * axis->size - 1) / axis->count + 1;
        td_stretch share = {begin, end, end - begin};
        return share;
    }
    int64_t start = window * axis->stride - axis->padding;
    int64_t stop = TD_MIN(start + axis->kernel, axis->size + axis->padding);
    int64_t begin = TD_MAX(start, 0), end = TD_MIN(stop, axis->size);
    td_stretch covered = {begin, end, count_padding ? stop - start : end - begin};
    return covered;
}
