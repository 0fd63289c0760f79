/* Views that reshape, broadcast, reorder or cut a tensor, and plain copies. */
#include <string.h>

#include "daemon/ops/shapes/shapes.h"

/* Finds strides with which `shape` walks the same elements in the same order, if there are any. */
static bool restride(const td_tensor *x, int rank, const int64_t *shape, int64_t *strides)
{
    int from = x->rank;
    int64_t left = 1; /* of the evenly spaced run that is being cut up */
    int64_t stride = 1;
    for (int d = rank; d-- > 0;) {
        while (left % shape[d] != 0) {
            if (x->shape[--from] == 1)
                continue;
            if (left == 1)
                stride = x->strides[from];
            else if (x->strides[from] != stride * left)
                return false;
            left *= x->shape[from];
        }
        strides[d] = stride;
        stride *= shape[d];
        left /= shape[d];
    }
    return true;
}

static td_tensor *reshape_infer(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    const td_arg *asked = &app->args[1];
    if (!td_check_rank(s, asked->count))
        return NULL;
    int rank = (int)asked->count;
    int64_t shape[TD_MAX_RANK];
    int64_t known = 1;
    int open = -1;
    bool fits = true;
    for (int d = 0; d < rank; d++) {
        shape[d] = asked->ints[d];
        if (shape[d] == -1 && open < 0)
            open = d;
        else
            fits &= shape[d] >= 0 && !__builtin_mul_overflow(known, shape[d], &known);
    }
    fits = fits && (open < 0 ? known == x->count : known > 0 && x->count % known == 0);
    TD_REQUIRE(s, fits, "shape %s cannot become %s", TD_SHAPE(x),
               td_shape_text(asked->count, asked->ints).text);
    if (open >= 0)
        shape[open] = x->count / known;

    int64_t strides[TD_MAX_RANK];
    if (!td_tensor_is_contiguous(x) && restride(x, rank, shape, strides))
        return td_view(s, x, rank, shape, strides, 0);
    return td_view(s, td_contiguous(s, x), rank, shape, NULL, 0);
}

static void reshape_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_do(s, "reshape", g->of[0], td_shape_of(app->args[0].tensor)));
}

static td_tensor *expand_infer(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    const td_arg *asked = &app->args[1];
    if (!td_check_rank(s, asked->count))
        return NULL;
    int rank = (int)asked->count;
    int64_t shape[TD_MAX_RANK];
    int64_t strides[TD_MAX_RANK];
    for (int d = 0; d < rank; d++) {
        int own = d - (rank - x->rank);
        shape[d] = asked->ints[d] == -1 && own >= 0 ? x->shape[own] : asked->ints[d];
        strides[d] = own >= 0 && x->shape[own] == shape[d] ? x->strides[own] : 0;
    }
    TD_REQUIRE(s, td_broadcasts_to(x, rank, shape), "shape %s does not expand to %s", TD_SHAPE(x),
               td_shape_text(asked->count, asked->ints).text);
    return td_view(s, x, rank, shape, strides, 0);
}

static void expand_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, g->of[0]);
}

static td_tensor *permute_infer(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    const td_arg *dims = &app->args[1];
    TD_REQUIRE(s, dims->count == (size_t)x->rank, "shape %s needs %d dims, not %zu", TD_SHAPE(x),
               x->rank, dims->count);
    td_dim_mask(s, dims, x->rank);
    int64_t shape[TD_MAX_RANK];
    int64_t strides[TD_MAX_RANK];
    for (int d = 0; d < x->rank; d++) {
        int from = td_dim(s, dims->ints[d], x->rank);
        shape[d] = x->shape[from];
        strides[d] = x->strides[from];
    }
    return td_view(s, x, x->rank, shape, strides, 0);
}

static void permute_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *dims = &app->args[1];
    int64_t inverse[TD_MAX_RANK];
    for (size_t d = 0; d < dims->count; d++)
        inverse[td_dim(s, dims->ints[d], (int)dims->count)] = (int64_t)d;
    td_give(g, 0, td_do(s, "permute", g->of[0], td_ints(dims->count, inverse)));
}

static td_tensor *transpose_infer(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    int first = td_dim(s, app->args[1].integer, x->rank);
    int second = td_dim(s, app->args[2].integer, x->rank);
    int64_t shape[TD_MAX_RANK];
    int64_t strides[TD_MAX_RANK];
    for (int d = 0; d < x->rank; d++) {
        int from = d == first ? second : d == second ? first : d;
        shape[d] = x->shape[from];
        strides[d] = x->strides[from];
    }
    return td_view(s, x, x->rank, shape, strides, 0);
}

static void transpose_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_do(s, "transpose", g->of[0], app->args[1], app->args[2]));
}

static td_tensor *narrow_infer(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    TD_REQUIRE(s, x->rank > 0, "a 0-d tensor cannot be narrowed");
    int dim = td_dim(s, app->args[1].integer, x->rank);
    int64_t size = x->shape[dim];
    int64_t start = app->args[2].integer;
    int64_t length = app->args[3].integer;
    int64_t first = start < 0 ? start + size : start;
    TD_REQUIRE(s, first >= 0 && length >= 0 && length <= size - first,
               "start %" PRId64 " and length %" PRId64 " do not fit in dim %d of shape %s", start,
               length, dim, TD_SHAPE(x));
    int64_t shape[TD_MAX_RANK];
    memcpy(shape, x->shape, sizeof shape);
    shape[dim] = length;
    return td_view(s, x, x->rank, shape, x->strides, first * x->strides[dim]);
}

static void narrow_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *args = app->args;
    td_tensor *gradient = td_full_like(s, args[0].tensor, 0);
    td_copy_into(s, td_do(s, "narrow", gradient, args[1], args[2], args[3]), g->of[0]);
    td_give(g, 0, gradient);
}

static td_tensor *narrow_from_tensor(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    td_tensor *start = args[2].tensor;
    TD_REQUIRE(
        s, start->rank == 0 && !td_dtype_is_floating(start->dtype) && start->dtype != TD_BOOL,
        "start must be a 0-d integer, not %s %s", td_dtype_name(start->dtype), TD_SHAPE(start));
    return td_do(s, "narrow", args[0], args[1], td_read_back(s, start), args[3]);
}

static td_tensor *squeeze_infer(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    const td_arg *dims = &app->args[1];
    unsigned mask = dims->kind == TD_ARG_INTS && !dims->count ? 0 : td_dim_mask(s, dims, x->rank);
    int64_t shape[TD_MAX_RANK];
    int64_t strides[TD_MAX_RANK];
    int rank = 0;
    for (int d = 0; d < x->rank; d++)
        if (x->shape[d] != 1 || !(mask >> d & 1)) {
            shape[rank] = x->shape[d];
            strides[rank++] = x->strides[d];
        }
    return td_view(s, x, rank, shape, strides, 0);
}

static td_tensor *unsqueeze_infer(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    int dim = td_dim(s, app->args[1].integer, x->rank + 1);
    int64_t shape[TD_MAX_RANK + 1];
    int64_t strides[TD_MAX_RANK + 1];
    for (int d = 0; d <= x->rank; d++) {
        shape[d] = d == dim ? 1 : x->shape[d - (d > dim)];
        strides[d] = d == dim ? 0 : x->strides[d - (d > dim)];
    }
    return td_view(s, x, x->rank + 1, shape, strides, 0);
}

static td_tensor *contiguous(td_scope *s, td_application *app)
{
    return td_contiguous(s, app->args[0].tensor);
}

static td_tensor *clone_tensor(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    return td_do(s, "convert", x, td_dtype_arg(x->dtype), x->device);
}

static const td_op ops[] = {
    {.name = "reshape",
     .schema = "(Tensor input, int... shape) -> Tensor",
     .summary = "The same elements in another shape, of which one size may be -1.",
     .infer = reshape_infer,
     .backward = reshape_backward,
     .work = td_work_packing,
     .samples = "f[2,6] 3 4; f[2,3,4] [-1,2,2]; f[1] []; f[0,3] 3 0; f[4,1,6] 2 2 3 2"},
    {.name = "expand",
     .schema = "(Tensor input, int... size) -> Tensor",
     .summary = "Repeats dimensions of size 1 without copying; -1 keeps a size.",
     .infer = expand_infer,
     .backward = expand_backward,
     .work = td_work_none,
     .samples = "f[3,1] 2 -1 4; f[] [2]; f[1] 0"},
    {.name = "permute",
     .schema = "(Tensor input, int... dims) -> Tensor",
     .summary = "Reorders the dimensions.",
     .infer = permute_infer,
     .backward = permute_backward,
     .work = td_work_none,
     .samples = "f[2,3,4] 1 -1 0; f[] []"},
    {.name = "transpose",
     .schema = "(Tensor input, int dim0, int dim1) -> Tensor",
     .summary = "Swaps two dimensions.",
     .infer = transpose_infer,
     .backward = transpose_backward,
     .work = td_work_none,
     .samples = "f[2,3,4] 0 -1; f[] 0 0"},
    {.name = "narrow",
     .schema = "(Tensor input, int dim, int start, int length) -> Tensor",
     .summary = "A range along one dimension.",
     .infer = narrow_infer,
     .backward = narrow_backward,
     .work = td_work_none,
     .samples = "f[3,5] 1 1 3; f[3,5] 0 -2 2; f[3] 0 3 0"},
    {.name = "narrow",
     .schema = "(Tensor input, int dim, LongTensor start, int length) -> Tensor",
     .compose = narrow_from_tensor,
     .work = td_work_none,
     .samples = "f[3,5] 1 i3[] 2"},
    {.name = "squeeze",
     .schema = "(Tensor input, int... dim=None) -> Tensor",
     .summary = "Removes dimensions of size 1.",
     .infer = squeeze_infer,
     .backward = reshape_backward,
     .work = td_work_none,
     .samples = "f[1,3,1]; f[1,3,1] -1; f[1,3,1] [0,1]; f[] 0"},
    {.name = "unsqueeze",
     .schema = "(Tensor input, int dim) -> Tensor",
     .summary = "Inserts a dimension of size 1.",
     .infer = unsqueeze_infer,
     .backward = reshape_backward,
     .work = td_work_none,
     .samples = "f[2,3] 1; f[2,3] -1; f[] 0"},
    {.name = "contiguous",
     .schema = "(Tensor input) -> Tensor",
     .summary = "The same values, stored in row-major order.",
     .compose = contiguous,
     .work = td_work_packing,
     .samples = "f[2,3]"},
    {.name = "clone",
     .schema = "(Tensor input) -> Tensor",
     .summary = "A copy that shares no storage.",
     .compose = clone_tensor,
     .work = td_work_inputs,
     .samples = "f[2,3]; f[0]"},
};
TD_OP_TABLE(views, "Shapes", ops);
