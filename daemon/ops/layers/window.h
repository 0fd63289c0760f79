/* A window that slides over an image, for convolution and pooling. */
#pragma once

#include <string.h>

#include "daemon/ops/layers/axis.h"
#include "daemon/ops/op.h"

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
