#include "daemon/ops/shapes/shapes.h"

#include <string.h>

bool td_check_rank(td_scope *s, size_t rank)
{
    if (rank > TD_MAX_RANK)
        td_scope_fail(s, TD_LIMIT, "%zu dimensions are over the limit of %d", rank, TD_MAX_RANK);
    return !td_failed(s);
}

bool td_check_shape(td_scope *s, td_dtype dtype, const td_shape *shape)
{
    td_expand(s, td_new(s, dtype, 0, NULL, TD_HOST), shape->rank, shape->sizes);
    return !td_failed(s);
}

td_shape td_shape_from(td_scope *s, td_arg sizes)
{
    td_shape shape = {0};
    if (td_check_rank(s, sizes.count) && sizes.count > 0) {
        shape.rank = (int)sizes.count;
        memcpy(shape.sizes, sizes.ints, sizes.count * sizeof *sizes.ints);
    }
    return shape;
}

td_shape td_shape_with(const td_tensor *tensor, int dim, int64_t size)
{
    td_shape shape = {tensor->rank};
    memcpy(shape.sizes, tensor->shape, (size_t)tensor->rank * sizeof *shape.sizes);
    shape.sizes[dim] = size;
    return shape;
}

int64_t td_product(td_arg sizes)
{
    int64_t product = 1;
    for (size_t i = 0; i < sizes.count; i++) {
        if (sizes.ints[i] < 0 || __builtin_mul_overflow(product, sizes.ints[i], &product))
            return INT64_MAX;
    }
    return product;
}

int64_t td_work_sizes(const td_application *app)
{
    const td_arg *sizes = &app->args[0];
    return td_product(sizes->kind == TD_ARG_INTS ? *sizes : td_ints(1, &sizes->integer));
}

int64_t td_work_packing(const td_application *app)
{
    return td_tensor_is_contiguous(app->args[0].tensor) ? 0 : td_work_inputs(app);
}

td_tensor *td_constant(td_scope *s, td_arg number, const td_tensor *like, td_arg sizes)
{
    td_tensor *one = td_filled(s, number, like->dtype, 0, NULL, like->device);
    return td_expand(s, one, (int)sizes.count, sizes.ints);
}

td_tensor *td_iota(td_scope *s, int64_t start, int64_t end, td_device device)
{
    return td_do(s, "arange", start, end, TD_KEY("device", device));
}

td_tensor *td_at_least_1d(td_scope *s, td_tensor *x)
{
    return x->rank == 0 ? td_do(s, "unsqueeze", x, 0) : x;
}

td_tensor *td_nothing_of(td_scope *s, td_tensor *x, td_arg sizes)
{
    return td_do(s, "reshape", td_do(s, "narrow", td_at_least_1d(s, x), 0, 0, 0), sizes);
}

td_arg td_read_back(td_scope *s, td_tensor *x)
{
    if (x->device.type != TD_CPU)
        x = td_do(s, "to", x, TD_HOST);
    return td_failed(s) ? td_int(0) : td_item(x);
}

td_tensor *td_slice(td_scope *s, const td_tensor *x, int dim, int64_t start, int64_t length)
{
    td_shape shape = td_shape_with(x, dim, length);
    /* An empty view must not point beyond the storage. */
    int64_t offset = x->count > 0 && length > 0 ? start * x->strides[dim] : 0;
    return td_view(s, x, shape.rank, shape.sizes, x->strides, offset);
}
