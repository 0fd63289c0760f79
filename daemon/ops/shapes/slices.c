/* Views that regroup dimensions or pick a part. */
#include "daemon/ops/shapes/shapes.h"

/* Reshapes, with `sizes` in place of the dimensions from `first` up to `end`. */
static td_tensor *regroup(td_scope *s, td_tensor *x, int first, int end, td_arg sizes)
{
    if (!td_check_rank(s, (size_t)(x->rank - (end - first)) + sizes.count))
        return &s->placeholder;
    td_shape shape = {0};
    for (int d = 0; d < first; d++)
        shape.sizes[shape.rank++] = x->shape[d];
    for (size_t i = 0; i < sizes.count; i++)
        shape.sizes[shape.rank++] = sizes.ints[i];
    for (int d = end; d < x->rank; d++)
        shape.sizes[shape.rank++] = x->shape[d];
    return td_do(s, "reshape", x, td_sizes(&shape));
}

static td_tensor *flatten(td_scope *s, td_application *app)
{
    td_tensor *x = td_at_least_1d(s, app->args[0].tensor);
    int first = td_dim(s, app->args[1].integer, x->rank);
    int last = td_dim(s, app->args[2].integer, x->rank);
    TD_REQUIRE(s, first <= last, "start_dim %d is after end_dim %d", first, last);
    int64_t size = td_product(td_ints((size_t)(last - first) + 1, &x->shape[first]));
    return regroup(s, x, first, last + 1, td_ints(1, &size));
}

static td_tensor *unflatten(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    int dim = td_dim(s, app->args[1].integer, x->rank);
    TD_REQUIRE(s, x->rank > 0, "cannot unflatten a 0-d tensor");
    TD_REQUIRE(s, app->args[2].count > 0, "sizes is empty");
    /* The dimension alone decides what -1 stands for, even if another one is empty. */
    td_tensor *line = td_view(s, x, 1, &x->shape[dim], (int64_t[]){0}, 0);
    return regroup(s, x, dim, dim + 1, td_shape_of(td_do(s, "reshape", line, app->args[2])));
}

static td_tensor *view(td_scope *s, td_application *app)
{
    return td_do(s, "reshape", app->args[0].tensor, app->args[1]);
}

static td_tensor *t(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    TD_REQUIRE(s, x->rank <= 2, "shape %s has more than 2 dimensions", TD_SHAPE(x));
    return td_do(s, "transpose", x, 0, -1);
}

static td_tensor *select_slice(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    int dim = td_dim(s, app->args[1].integer, x->rank);
    TD_REQUIRE(s, x->rank > 0, "cannot select from a 0-d tensor");
    int64_t index = app->args[2].integer, size = x->shape[dim];
    TD_REQUIRE(s, index >= -size && index < size,
               "index %" PRId64 " is out of range for dim %d, whose size is %" PRId64, index, dim,
               size);
    return td_do(s, "squeeze", td_do(s, "narrow", x, dim, index, 1), dim);
}

/* As in Python, a bound counts from the end if it is negative, and is then cut to the size. */
static int64_t slice_bound(const td_arg *bound, int64_t fallback, int64_t size)
{
    if (bound->kind == TD_ARG_NONE)
        return fallback;
    return bound->integer < 0 ? TD_MAX(bound->integer + size, 0) : TD_MIN(bound->integer, size);
}

static td_tensor *slice(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    const td_tensor *x = args[0].tensor;
    TD_REQUIRE(s, x->rank > 0, "cannot slice a 0-d tensor");
    int dim = td_dim(s, args[1].integer, x->rank);
    int64_t stride = args[4].integer, size = x->shape[dim];
    TD_REQUIRE(s, stride > 0, "step %" PRId64 " is not positive", stride);
    int64_t start = slice_bound(&args[2], 0, size), end = slice_bound(&args[3], size, size);

    int64_t shape[TD_MAX_RANK], strides[TD_MAX_RANK];
    for (int d = 0; d < x->rank; d++) {
        shape[d] = x->shape[d];
        strides[d] = x->strides[d];
    }
    shape[dim] = end > start ? (end - start - 1) / stride + 1 : 0;
    if (shape[dim] == 0 || x->count == 0)
        return td_view(s, x, x->rank, shape, NULL, 0);
    strides[dim] *= shape[dim] > 1 ? stride : 1;
    return td_view(s, x, x->rank, shape, strides, start * x->strides[dim]);
}

static void slice_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *args = app->args;
    td_tensor *gradient = td_full_like(s, args[0].tensor, 0);
    td_copy_into(s, td_do(s, "slice", gradient, args[1], args[2], args[3], args[4]), g->of[0]);
    td_give(g, 0, gradient);
}

static td_tensor *diagonal(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    TD_REQUIRE(s, x->rank >= 2, "shape %s has fewer than 2 dimensions", TD_SHAPE(x));
    int64_t offset = app->args[1].integer;
    int down = td_dim(s, app->args[2].integer, x->rank);
    int across = td_dim(s, app->args[3].integer, x->rank);
    TD_REQUIRE(s, down != across, "dim1 and dim2 are both %d", down);

    int64_t shape[TD_MAX_RANK], strides[TD_MAX_RANK];
    int rank = 0;
    for (int d = 0; d < x->rank; d++) {
        if (d != down && d != across) {
            shape[rank] = x->shape[d];
            strides[rank++] = x->strides[d];
        }
    }
    int64_t rows = x->shape[down] + TD_MIN(offset, 0);
    int64_t columns = x->shape[across] - TD_MAX(offset, 0);
    shape[rank] = TD_MAX(TD_MIN(rows, columns), 0);
    if (shape[rank] == 0 || x->count == 0)
        return td_view(s, x, rank + 1, shape, NULL, 0);
    strides[rank] = x->strides[down] + x->strides[across];
    int64_t start = offset < 0 ? -offset * x->strides[down] : offset * x->strides[across];
    return td_view(s, x, rank + 1, shape, strides, start);
}

static void diagonal_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *args = app->args;
    td_tensor *gradient = td_full_like(s, args[0].tensor, 0);
    td_tensor *line =
        td_do(s, "diagonal", gradient, args[1].integer, args[2].integer, args[3].integer);
    td_copy_into(s, line, g->of[0]);
    td_give(g, 0, gradient);
}

static const td_op ops[] = {
    {.name = "flatten",
     .schema = "(Tensor input, int start_dim=0, int end_dim=-1) -> Tensor",
     .summary = "Merges the dimensions from start_dim to end_dim into one.",
     .compose = flatten,
     .work = td_work_packing,
     .samples = "f[2,3,2]; f[2,3,2] 1; f[2,0,2] 0 1; f[]"},
    {.name = "unflatten",
     .schema = "(Tensor input, int dim, int[] sizes) -> Tensor",
     .summary = "Divides a dimension into several. One size may be -1.",
     .compose = unflatten,
     .work = td_work_none,
     .samples = "f[2,6] 1 [2,3]; f[4,0] 0 [-1,2]"},
    {.name = "view",
     .schema = "(Tensor input, int... size) -> Tensor",
     .summary = "The same as reshape.",
     .compose = view,
     .work = td_work_packing,
     .samples = "f[2,3] 3 -1"},
    {.name = "t",
     .schema = "(Tensor input) -> Tensor",
     .summary = "The transpose of a matrix, as a view.",
     .compose = t,
     .work = td_work_none,
     .samples = "f[2,3]; f[2]; f[]"},
    {.name = "select",
     .schema = "(Tensor input, int dim, int index) -> Tensor",
     .summary = "A view of one slice along dim, without that dimension.",
     .compose = select_slice,
     .work = td_work_none,
     .samples = "f[2,3,2] 1 -1; f[3] 0 1"},
    {.name = "slice",
     .schema = "(Tensor input, int dim=0, int? start=None, int? end=None, int step=1) -> Tensor",
     .summary = "A view of what start:end:step picks along dim in Python.",
     .infer = slice,
     .backward = slice_backward,
     .work = td_work_none,
     .samples = "f[2,5] 1 end=-1; f[5,2] 0 1 step=2; f[3] 0 -9 9 9; f[3] 0 2 1; f[2,0] 0 1"},
    {.name = "diagonal",
     .schema = "(Tensor input, int offset=0, int dim1=0, int dim2=1) -> Tensor",
     .summary = "A view of a diagonal of two dimensions, which becomes the last dimension.",
     .infer = diagonal,
     .backward = diagonal_backward,
     .work = td_work_none,
     .samples = "f[3,4]; f[3,2,4] -1 2 0; f[2,3] 1; f[2,2] 5"},
};

TD_OP_TABLE(slices, "Shapes", ops);
