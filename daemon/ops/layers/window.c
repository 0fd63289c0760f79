#include "daemon/ops/layers/window.h"

#include <inttypes.h>

#include "daemon/ops/compose.h"

/* With these, no sum of a size and two products of settings can overflow. */
#define MAX_SETTING ((int64_t)1 << 30)
#define MAX_SIZE ((int64_t)1 << 60)

int64_t td_axis_setting(td_scope *s, const char *what, const td_arg *list, int item, int64_t least)
{
    if (!TD_CHECK(s, (size_t)item < list->count, "%s is an empty list", what))
        return least;
    int64_t value = list->ints[item];
    bool sound = TD_CHECK(s, value >= least && value <= MAX_SETTING,
                          "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, what,
                          value, least, MAX_SETTING);
    return sound ? value : least;
}

int64_t td_axis_size(td_scope *s, const td_tensor *x, int dim)
{
    bool sound = TD_CHECK(s, x->shape[dim] <= MAX_SIZE, "shape %s is too large", TD_SHAPE(x));
    return sound ? x->shape[dim] : 1;
}

bool td_axis_fit(td_axis *axis, bool ceil)
{
    int64_t room = axis->size + 2 * axis->padding - td_axis_reach(axis);
    if (ceil)
        room += axis->stride - 1;
    axis->count = room < 0 ? 0 : room / axis->stride + 1;
    /* No window may start in the padding at the end. */
    if (ceil && (axis->count - 1) * axis->stride >= axis->size + axis->padding)
        axis->count--;
    return axis->count > 0;
}

td_tensor *td_axis_taps(td_scope *s, const td_axis *axis, td_device device)
{
    td_tensor *windows = td_do(s, "arange", axis->count, TD_KEY("device", device));
    td_tensor *taps = td_do(s, "arange", axis->kernel, TD_KEY("device", device));
    return td_add(s, td_do(s, "unsqueeze", td_mul(s, windows, axis->stride), 1),
                  td_mul(s, taps, axis->dilation));
}

td_tensor *td_axes_pad(td_scope *s, td_tensor *x, int first, int count, const td_axis *axes)
{
    if (td_failed(s))
        return x;
    int64_t amounts[2 * TD_MAX_RANK] = {0};
    bool any = false;
    for (int i = 0; i < count; i++) {
        int64_t *pair = &amounts[2 * (size_t)(x->rank - 1 - first - i)];
        pair[0] = axes[i].padding;
        pair[1] = td_axis_extent(&axes[i]) - axes[i].padding - axes[i].size;
        any |= pair[0] || pair[1];
    }
    return any ? td_do(s, "pad", x, td_ints(2 * (size_t)(x->rank - first), amounts)) : x;
}

td_tensor *td_axes_crop(td_scope *s, td_tensor *x, int first, int count, const td_axis *axes)
{
    for (int i = 0; i < count; i++)
        if (x->shape[first + i] != axes[i].size)
            x = td_do(s, "narrow", x, first + i, axes[i].padding, axes[i].size);
    return x;
}

td_tensor *td_add_at(td_scope *s, td_arg shape, int first, td_tensor *positions, td_tensor *source)
{
    td_tensor *zero = td_filled(s, td_int(0), source->dtype, 0, NULL, source->device);
    td_tensor *zeros = td_do(s, "flatten", td_do(s, "expand", zero, shape), first, first + 1);
    return td_do(s, "unflatten", td_do(s, "index_add", zeros, first, positions, source), first,
                 td_ints(2, shape.ints + first));
}
