#include "daemon/ops/compose.h"

#include <string.h>

td_tensor *td_move(td_scope *s, td_tensor *x, td_dtype dtype, td_device device)
{
    if (x->dtype == dtype && td_device_equal(x->device, device))
        return x;
    return td_do(s, "convert", x, td_dtype_arg(dtype), device);
}

td_tensor *td_cast(td_scope *s, td_tensor *x, td_dtype dtype)
{
    return x ? td_move(s, x, dtype, x->device) : NULL;
}

td_tensor *td_widen(td_scope *s, td_tensor *x)
{
    return x ? td_cast(s, x, td_compute_dtype(x->dtype)) : NULL;
}

td_tensor *td_contiguous(td_scope *s, td_tensor *x)
{
    if (!x || td_tensor_is_contiguous(x))
        return x;
    return td_do(s, "convert", x, td_dtype_arg(x->dtype), x->device);
}

td_tensor *td_expand(td_scope *s, td_tensor *x, int rank, const int64_t *shape)
{
    if (x->rank == rank && (!rank || memcmp(x->shape, shape, (size_t)rank * sizeof *shape) == 0))
        return x;
    return td_do(s, "expand", x, td_ints((size_t)rank, shape));
}

td_tensor *td_detach(td_scope *s, td_tensor *x)
{
    return x->tape ? td_view(s, x, x->rank, x->shape, x->strides, 0) : x;
}

td_tensor *td_filled(td_scope *s, td_arg number, td_dtype dtype, int rank, const int64_t *shape,
                     td_device device)
{
    td_tensor *filled = td_new(s, dtype, rank, shape, device);
    td_copy_into(s, filled, td_number(s, number));
    return filled;
}

void td_copy_into(td_scope *s, td_tensor *target, td_tensor *source)
{
    td_do(s, "copy_into", target, source);
}

td_tensor *td_sum_to(td_scope *s, td_tensor *x, int rank, const int64_t *shape)
{
    int64_t dims[TD_MAX_RANK];
    size_t count = 0;
    int added = x->rank - rank;
    for (int d = 0; d < x->rank; d++)
        if (x->shape[d] != 1 && (d < added || shape[d - added] == 1))
            dims[count++] = d;
    if (count)
        x = td_sum(s, x, td_ints(count, dims), true);
    return added ? td_do(s, "reshape", x, td_ints((size_t)rank, shape)) : x;
}
