/* A window that slides over an image, for convolution and pooling. */
#pragma once

#include <string.h>

#include "daemon/ops/layers/axis.h"
#include "daemon/ops/op.h"

/* In a descriptor: a composition that serves one, two or three dimensions. */
#define TD_IN_DIMS(rule, dims) .compose = (rule), .data = (&(const int){dims})

static inline int td_dims_of(const td_application *app)
{
    return *(const int *)app->op->data;
}

/* An axis along which each element is a window of its own. */
static inline td_axis td_axis_unchanged(int64_t size)
{
    return (td_axis){.size = size, .count = size, .kernel = 1, .stride = 1, .dilation = 1};
}

/* It travels between ops as a list of ints. */
typedef union td_window {
    td_axis axes[2]; /* down, then across */
    int64_t numbers[2 * sizeof(td_axis) / sizeof(int64_t)];
} td_window;

static inline td_arg td_window_arg(const td_window *window)
{
    return td_ints(TD_COUNT(window->numbers), window->numbers);
}

static inline td_window td_window_of(const td_arg *arg)
{
    td_window window;
    memcpy(window.numbers, arg->ints, sizeof window.numbers);
    return window;
}

/* From a window's first tap to its last, inclusive. */
static inline int64_t td_axis_reach(const td_axis *axis)
{
    return axis->dilation * (axis->kernel - 1) + 1;
}

/* One item of a list argument. If it is missing, below `least`, or so large that arithmetic on it
 * could overflow, the scope fails and this gives `least`. */
int64_t td_axis_setting(td_scope *s, const char *what, const td_arg *list, int item, int64_t least);

/* A size of a tensor, checked in the same way. */
int64_t td_axis_size(td_scope *s, const td_tensor *x, int dim);

/* Sets `count` to the windows that fit the padded image, and returns whether there are any. With
 * `ceil`, the last may hang over the end. */
bool td_axis_fit(td_axis *axis, bool ceil);

/* The rest is for compositions, which pick the taps out of an image that they have padded. */

/* The size of the padded image, up to the last tap if that hangs over its end. */
static inline int64_t td_axis_extent(const td_axis *axis)
{
    return TD_MAX(axis->size + axis->padding,
                  (axis->count - 1) * axis->stride + td_axis_reach(axis));
}

/* The position of each tap in the padded image, as [windows,taps]. */
td_tensor *td_axis_taps(td_scope *s, const td_axis *axis, td_device device);

/* Pads with zeros the `count` dimensions from `first` on, each to its axis's extent. */
td_tensor *td_axes_pad(td_scope *s, td_tensor *x, int first, int count, const td_axis *axes);

/* Takes that padding off again. */
td_tensor *td_axes_crop(td_scope *s, td_tensor *x, int first, int count, const td_axis *axes);

/* Zeros of that shape, with `source` added at `positions` in the dimensions `first` and `first + 1`
 * taken as one. */
td_tensor *td_add_at(td_scope *s, td_arg shape, int first, td_tensor *positions, td_tensor *source);
