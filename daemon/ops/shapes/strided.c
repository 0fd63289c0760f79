/* Views with any strides, and copies of a tensor with new values in one of its views. */
#include "daemon/ops/shapes/shapes.h"

static td_tensor *as_strided(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    td_shape shape = td_shape_from(s, app->args[1]), steps = td_shape_from(s, app->args[2]);
    int64_t offset = app->args[3].integer;
    TD_REQUIRE(s, shape.rank == steps.rank, "size %s and stride %s differ in length",
               TD_SHAPE_TEXT(shape), TD_SHAPE_TEXT(steps));
    TD_REQUIRE(s, offset >= 0, "storage_offset %" PRId64 " is negative", offset);
    __int128 last = offset;
    for (int d = 0; d < shape.rank; d++) {
        TD_REQUIRE(s, shape.sizes[d] >= 0 && steps.sizes[d] >= 0,
                   "size %s or stride %s has a negative number", TD_SHAPE_TEXT(shape),
                   TD_SHAPE_TEXT(steps));
        last = TD_MIN(last + (__int128)(shape.sizes[d] - 1) * steps.sizes[d], INT64_MAX);
    }
    if (!td_check_shape(s, x->dtype, &shape) || td_product(td_sizes(&shape)) == 0)
        return td_view(s, x, shape.rank, shape.sizes, NULL, 0);
    TD_REQUIRE(s, last < x->count,
               "size %s, stride %s and storage_offset %" PRId64 " reach beyond the input's %" PRId64
               " elements",
               TD_SHAPE_TEXT(shape), TD_SHAPE_TEXT(steps), offset, x->count);
    for (int d = 0; d < shape.rank; d++)
        steps.sizes[d] *= shape.sizes[d] > 1;
    return td_view(s, td_contiguous(s, x), shape.rank, shape.sizes, steps.sizes, offset);
}

/* The same view of the elements' positions says where each part of the gradient belongs. */
static void as_strided_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *args = app->args;
    const td_tensor *x = args[0].tensor;
    td_tensor *positions =
        td_do(s, "as_strided", td_iota(s, 0, x->count, x->device), args[1], args[2], args[3]);
    td_tensor *sums = td_do(s, "index_add", td_constant(s, td_int(0), x, TD_INTS(x->count)), 0,
                            td_do(s, "flatten", positions), td_do(s, "flatten", g->of[0]));
    td_give(g, 0, td_do(s, "reshape", sums, td_shape_of(x)));
}

/* The op's data names the view, which takes the arguments after (input, src). */
static td_tensor *view_of(td_scope *s, const td_application *app, td_tensor *x)
{
    td_arg args[TD_MAX_PARAMETERS] = {TD_ARG(x)};
    for (size_t i = 2; i < app->arg_count; i++)
        args[i - 1] = app->args[i];
    return td_apply(s, app->op->data, app->arg_count - 1, args);
}

static td_tensor *scatter_view(td_scope *s, td_application *app)
{
    td_tensor *source = app->args[1].tensor, *result = td_do(s, "clone", app->args[0]);
    td_tensor *view = view_of(s, app, result);
    TD_REQUIRE(s, td_tensor_same_shape(view, source), "src has shape %s, but its place has %s",
               TD_SHAPE(source), TD_SHAPE(view));
    td_copy_into(s, view, source);
    return result;
}

static void scatter_view_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 1, view_of(s, app, g->of[0]));
    if (!td_wants(g, 0))
        return;
    td_tensor *gradient = td_do(s, "clone", g->of[0]);
    td_copy_into(s, view_of(s, app, gradient), td_number(s, td_int(0)));
    td_give(g, 0, gradient);
}

static td_tensor *embed(td_scope *s, td_tensor *x, int64_t offset, int64_t dim1, int64_t dim2)
{
    TD_REQUIRE(s, x->rank > 0, "a 0-d tensor is no diagonal");
    if (!td_check_rank(s, (size_t)x->rank + 1))
        return &s->placeholder;
    td_shape shape = {x->rank + 1};
    int down = td_dim(s, dim1, shape.rank), across = td_dim(s, dim2, shape.rank);
    TD_REQUIRE(s, down != across, "dim1 and dim2 are both %d", down);
    __int128 side = x->shape[x->rank - 1] + (offset < 0 ? -(__int128)offset : offset);
    for (int d = 0, own = 0; d < shape.rank; d++)
        shape.sizes[d] =
            d == down || d == across ? (int64_t)TD_MIN(side, INT64_MAX) : x->shape[own++];
    td_tensor *zeros = td_constant(s, td_int(0), x, td_sizes(&shape));
    return td_do(s, "diagonal_scatter", zeros, x, offset, down, across);
}

static td_tensor *diag_embed(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    return embed(s, args[0].tensor, args[1].integer, args[2].integer, args[3].integer);
}

static td_tensor *diag(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    TD_REQUIRE(s, x->rank == 1 || x->rank == 2, "input of shape %s is no vector or matrix",
               TD_SHAPE(x));
    return x->rank == 1 ? embed(s, x, app->args[1].integer, 0, 1)
                        : td_do(s, "diagonal", x, app->args[1]);
}

#define SCATTER_VIEW(view, parameters)                                                          \
    .name = #view "_scatter", .schema = "(Tensor input, Tensor src, " parameters ") -> Tensor", \
    .summary = "A copy of the input, with src in place of what " #view " would give.",          \
    .infer = scatter_view, .backward = scatter_view_backward, .data = #view,                    \
    .work = td_work_inputs

static const td_op ops[] = {
    {.name = "as_strided",
     .schema = "(Tensor input, int[] size, int[] stride, int? storage_offset=None) -> Tensor",
     .summary = "A view with that size and those strides of the input's row-major elements.",
     .infer = as_strided,
     .backward = as_strided_backward,
     .work = td_work_packing,
     .samples = "f[3,4] [2,2] [1,4] 1; f[6] [4,3] [1,1]; f[2] [3,2] [0,1]; f[3] [] [] 2;"
                "f[2] [0,2] [5,5]"},
    {SCATTER_VIEW(slice, "int dim=0, int? start=None, int? end=None, int step=1"),
     .samples = "f[2,5] f[2,2] 1 1 step=2; f[3] f[3]; f[3,2] f[0,2] 0 2 1"},
    {SCATTER_VIEW(select, "int dim, int index"), .samples = "f[2,3,2] f[2,2] 1 -1; f[3] f[] 0 1"},
    {SCATTER_VIEW(diagonal, "int offset=0, int dim1=0, int dim2=1"),
     .samples = "f[3,4] f[3]; f[3,2,4] f[2,3] -1 2 0"},
    {.name = "diag_embed",
     .schema = "(Tensor input, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
     .summary = "Matrices of zeros with the input's last dimension on a diagonal.",
     .compose = diag_embed,
     .samples = "f[3]; f[2,3] -1 2 0; f[0] 2"},
    {.name = "diag",
     .schema = "(Tensor input, int diagonal=0) -> Tensor",
     .summary = "A matrix with a vector on a diagonal, or that diagonal of a matrix.",
     .compose = diag,
     .samples = "f[3] 1; f[3,4] -1"},
};

TD_OP_TABLE(strided, "Shapes", ops);
