#include "daemon/ops/layers/window.h"

#include <inttypes.h>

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
