/* Ops that read or write where a tensor of indices says. */
#include "daemon/ops/quantized.h"
#include "daemon/ops/shapes/indices.h"

static td_tensor *infer_take(td_scope *s, td_application *app)
{
    const td_tensor *input = app->args[0].tensor, *index = app->args[2].tensor;
    return td_new(s, input->dtype, index->rank, index->shape, input->device);
}

static td_tensor *infer_put(td_scope *s, td_application *app)
{
    const td_tensor *input = app->args[0].tensor;
    return td_new(s, input->dtype, input->rank, input->shape, input->device);
}

static void take_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_tensor *gradient = td_widen(s, g->of[0]);
    td_tensor *zeros = td_constant(s, td_int(0), gradient, td_shape_of(app->args[0].tensor));
    td_give(g, 0,
            td_put(s, zeros, app->args[1].integer, app->args[2].tensor, gradient, TD_PUT_ADD));
}

static void put_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_tensor *gradient = g->of[0], *index = app->args[2].tensor;
    int64_t dim = app->args[1].integer;
    td_put_mode mode = (td_put_mode)app->args[4].integer;
    if (mode == TD_PUT_MULTIPLY) {
        td_scope_fail(s, TD_UNSUPPORTED, "reduce=multiply has no derivative");
        return;
    }
    if (mode == TD_PUT_ADD)
        td_give(g, 0, gradient);
    else
        td_give(
            g, 0,
            td_put(s, gradient, dim, index, td_constant(s, td_int(0), gradient, TD_NONE), mode));
    td_give(g, 3, td_do(s, "take_along", gradient, dim, index));
}

static td_tensor *shaped_as(td_scope *s, td_tensor *x, const td_tensor *like)
{
    return td_tensor_same_shape(x, like) ? x : td_do(s, "reshape", x, td_shape_of(like));
}

static td_tensor *gather(td_scope *s, td_application *app)
{
    td_tensor *input = td_at_least_1d(s, app->args[0].tensor), *given = app->args[2].tensor;
    int dim = td_dim(s, app->args[1].integer, input->rank);
    if (app->args[3].integer)
        return td_scope_fail(s, TD_UNSUPPORTED, "sparse_grad is not supported");
    if (given->count == 0)
        return td_nothing_of(s, input, td_shape_of(given));
    td_tensor *index = td_at_least_1d(s, td_as_index(s, given));
    td_check_within(s, index, "input", input, dim);
    return shaped_as(s, td_do(s, "take_along", input, dim, index), given);
}

/* A kernel with nothing to write does not run, so this tries the indices on something else. */
static void check_range(td_scope *s, const td_tensor *input, int dim, td_tensor *index)
{
    td_shape line = {input->rank};
    for (int d = 0; d < line.rank; d++)
        line.sizes[d] = d == dim ? input->shape[d] : 1;
    td_tensor *zeros = td_constant(s, td_int(0), input, td_sizes(&line));
    line.sizes[dim] = -1;
    td_do(s, "take_along", zeros, dim, td_do(s, "reshape", index, td_sizes(&line)));
}

/* A vector of indices, as a view that has them along `dim` and the input's shape elsewhere. */
static td_tensor *spread(td_scope *s, const td_tensor *input, int dim, td_tensor *index)
{
    TD_REQUIRE(s, index->rank <= 1, "index %s is not a vector", TD_SHAPE(index));
    index = td_as_index(s, index);
    if (input->count == 0 && index->count > 0)
        check_range(s, input, dim, index);
    td_shape shape = td_shape_with(input, dim, index->count);
    int64_t strides[TD_MAX_RANK] = {0};
    strides[dim] = index->rank ? index->strides[0] : 0;
    return td_view(s, index, shape.rank, shape.sizes, strides, 0);
}

static td_tensor *index_select(td_scope *s, td_application *app)
{
    td_tensor *given = app->args[0].tensor, *index = app->args[2].tensor;
    td_tensor *input = td_at_least_1d(s, given);
    int dim = td_dim(s, app->args[1].integer, input->rank);
    TD_REQUIRE(s, given->rank > 0 || index->count == 1, "a 0-d input takes 1 index, not %" PRId64,
               index->count);
    td_tensor *result = td_do(s, "take_along", input, dim, spread(s, input, dim, index));
    return given->rank > 0 ? result : shaped_as(s, result, given);
}

static td_tensor *scatter_with(td_scope *s, const td_application *app, td_put_mode mode)
{
    td_scatter c = td_scatter_of(s, app);
    return shaped_as(s, td_put(s, c.input, c.dim, c.index, c.source, mode), app->args[0].tensor);
}

static td_tensor *scatter(td_scope *s, td_application *app)
{
    const char *reduce = app->args[4].string;
    if (!reduce)
        return scatter_with(s, app, TD_PUT_REPLACE);
    bool multiply = td_choice(s, "reduce", reduce, "add|multiply") == 1;
    return scatter_with(s, app, multiply ? TD_PUT_MULTIPLY : TD_PUT_ADD);
}

static td_tensor *scatter_add(td_scope *s, td_application *app)
{
    return scatter_with(s, app, TD_PUT_ADD);
}

static td_tensor *put_slices(td_scope *s, const td_application *app, td_arg alpha, td_put_mode mode)
{
    td_tensor *given = app->args[0].tensor, *input = td_at_least_1d(s, given);
    td_tensor *source = td_at_least_1d(s, app->args[3].tensor);
    int dim = td_dim(s, app->args[1].integer, input->rank);
    td_tensor *index = spread(s, input, dim, app->args[2].tensor);
    td_check_same_dtype(s, input, source);
    TD_REQUIRE(s, td_tensor_same_shape(index, source),
               "source has shape %s, but input %s and the index need %s",
               TD_SHAPE(app->args[3].tensor), TD_SHAPE(given), TD_SHAPE(index));
    if (alpha.real != 1) {
        td_check_fits(s, "alpha", &alpha, input->dtype);
        source = td_dtype_is_floating(source->dtype) ? td_widen(s, source) : source;
        source = td_mul(s, source, td_constant(s, alpha, source, TD_NONE));
    }
    return shaped_as(s, td_put(s, input, dim, index, source, mode), given);
}

static td_tensor *index_add(td_scope *s, td_application *app)
{
    return put_slices(s, app, app->args[4], TD_PUT_ADD);
}

static td_tensor *index_copy(td_scope *s, td_application *app)
{
    return put_slices(s, app, td_int(1), TD_PUT_REPLACE);
}

/* Through a mask, so that an index that is repeated counts once in the value's gradient. */
static td_tensor *index_fill(td_scope *s, td_application *app)
{
    td_tensor *given = app->args[0].tensor, *input = td_at_least_1d(s, given);
    td_tensor *index = app->args[2].tensor;
    int dim = td_dim(s, app->args[1].integer, input->rank);
    TD_REQUIRE(s, index->rank <= 1, "index %s is not a vector", TD_SHAPE(index));
    index = td_at_least_1d(s, td_wrap_index(s, index, dim, input->shape[dim]));
    td_shape line = {input->rank};
    for (int d = 0; d < line.rank; d++)
        line.sizes[d] = d == dim ? input->shape[d] : 1;
    td_tensor *mask = td_filled(s, td_bool(false), TD_BOOL, 1, &input->shape[dim], input->device);
    mask = td_do(s, "reshape", td_do(s, "scatter", mask, 0, index, 1), td_sizes(&line));
    return shaped_as(s, td_do(s, "masked_fill", input, mask, app->args[3]), given);
}

static td_tensor *take_along_dim(td_scope *s, td_application *app)
{
    bool flat = app->args[2].kind == TD_ARG_NONE;
    td_tensor *both[] = {app->args[0].tensor, app->args[1].tensor}, *lines[2];
    TD_REQUIRE(s, flat || both[0]->rank == both[1]->rank, "input %s and indices %s differ in rank",
               TD_SHAPE(both[0]), TD_SHAPE(both[1]));
    int dim = td_dim(s, app->args[2].integer, both[0]->rank);
    for (size_t i = 0; i < 2; i++) {
        both[i] = flat ? td_do(s, "flatten", both[i]) : td_at_least_1d(s, both[i]);
        td_shape line = td_shape_with(both[i], dim, 1);
        lines[i] = td_constant(s, td_int(0), both[i], td_sizes(&line));
    }
    both[1] = td_wrap_index(s, both[1], dim, both[0]->shape[dim]);
    td_shape shape = td_broadcast(s, 2, lines);
    for (size_t i = 0; i < 2; i++) {
        shape.sizes[dim] = both[i]->shape[dim];
        both[i] = td_expand(s, both[i], shape.rank, shape.sizes);
    }
    td_tensor *result = td_do(s, "gather", both[0], dim, both[1]);
    return flat || app->args[1].tensor->rank > 0 ? result
                                                 : shaped_as(s, result, app->args[1].tensor);
}

static td_tensor *one_hot(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    int64_t classes = app->args[1].integer;
    TD_REQUIRE(s, input->dtype == TD_INT64 || input->count == 0, "input must be int64, not %s",
               td_dtype_name(input->dtype));
    TD_REQUIRE(s, classes > 0 || classes == -1, "num_classes %" PRId64 " is not positive", classes);
    if (classes == -1) {
        TD_REQUIRE(s, input->count > 0, "an empty input needs num_classes");
        int64_t most = td_read_back(s, td_do(s, "amax", input)).integer;
        classes = TD_MIN(TD_MAX(most, 0), INT64_MAX - 1) + 1;
    }
    td_tensor *index = td_do(s, "unsqueeze", td_as_index(s, input), -1);
    td_shape shape = td_shape_with(index, TD_MAX(index->rank - 1, 0), classes);
    td_tensor *zeros = td_constant(s, td_int(0), index, td_sizes(&shape));
    return td_put(s, zeros, input->rank, index, td_constant(s, td_int(1), index, TD_NONE),
                  TD_PUT_REPLACE);
}

static td_tensor *infer_quantized_rows(td_scope *s, td_application *app)
{
    const td_tensor *weight = app->args[0].tensor, *index = app->args[1].tensor;
    return td_new(s, TD_FLOAT32, 2, (int64_t[]){index->count, weight->shape[1]}, weight->device);
}

static td_tensor *rows_of(td_scope *s, td_tensor *weight, td_tensor *index)
{
    if (!td_dtype_has_blocks(weight->dtype))
        return td_do(s, "index_select", weight, 0, index);
    if (weight->count == 0)
        return td_do(s, "index_select", td_new(s, TD_FLOAT32, 2, weight->shape, weight->device), 0,
                     index);
    return td_do(s, "quantized_rows", weight, td_contiguous(s, index));
}

static td_tensor *embedding(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    td_tensor *input = td_as_index(s, args[0].tensor), *weight = args[1].tensor;
    if (args[3].kind != TD_ARG_NONE || args[5].integer || args[6].integer)
        return td_scope_fail(s, TD_UNSUPPORTED,
                             "max_norm, scale_grad_by_freq and sparse are not supported");
    TD_REQUIRE(s, weight->rank == 2, "weight %s is not a matrix", TD_SHAPE(weight));
    td_tensor *index = td_do(s, "reshape", input, input->count);
    td_tensor *rows = rows_of(s, weight, index);
    if (args[2].kind != TD_ARG_NONE) {
        int64_t padding = args[2].integer, count = weight->shape[0];
        TD_REQUIRE(s, padding >= -count && padding < count,
                   "padding_idx %" PRId64 " is out of range for %" PRId64 " rows", padding, count);
        td_tensor *padded = td_do(s, "eq", index, padding < 0 ? padding + count : padding);
        rows = td_where(s, td_do(s, "unsqueeze", padded, 1), td_detach(s, rows), rows);
    }
    if (!td_check_rank(s, (size_t)input->rank + 1))
        return &s->placeholder;
    td_shape shape = td_shape_with(input, input->rank, weight->shape[1]);
    shape.rank++;
    return td_do(s, "reshape", rows, td_sizes(&shape));
}

/* The elements of as many slices of `x` along `dim` as `index` has elements. */
static int64_t slices_work(const td_tensor *x, int64_t dim, const td_tensor *index)
{
    dim = dim < 0 ? dim + x->rank : dim;
    if (dim < 0 || dim >= x->rank || x->count == 0)
        return index->count;
    return td_product(TD_INTS(x->count / x->shape[dim], index->count));
}

static int64_t index_select_work(const td_application *app)
{
    return slices_work(app->args[0].tensor, app->args[1].integer, app->args[2].tensor);
}

static int64_t embedding_work(const td_application *app)
{
    return slices_work(app->args[1].tensor, 0, app->args[0].tensor);
}

static const td_op ops[] = {
    {.name = "index_select",
     .schema = "(Tensor input, int dim, LongTensor index) -> Tensor",
     .summary = "The slices along dim that a vector of indices picks.",
     .compose = index_select,
     .work = index_select_work,
     .samples = "f[4,3] 0 i4[6]; f[2,5,2] -2 i5[3]; f[2,3] 1 i3[]; f[] 0 [0]; f[3,0] 0 i3[2]"},
    {.name = "gather",
     .schema = "(Tensor input, int dim, LongTensor index, *, bool sparse_grad=False) -> Tensor",
     .summary = "For each index, the element at its position but with that index along dim.",
     .compose = gather,
     .work = td_work_inputs,
     .samples = "f[4,3] 0 i4[5,2]; f[2,3,4] -1 i4[2,3,2]; f[] 0 i1[]; f[3] 0 i3[0]"},
    {.name = "scatter",
     .schema = "(Tensor input, int dim, LongTensor index, Scalar value, *, str? reduce=None) -> "
               "Tensor",
     .summary = "A copy of the input, with values written where gather would read.",
     .compose = scatter,
     .work = td_work_inputs,
     .samples = "f[3,4] 1 i4[3,2] 2; F[3,4] 0 i3[5,4] 2 reduce=multiply; f[] 0 i1[] 1"},
    {.name = "scatter",
     .schema = "(Tensor input, int dim, LongTensor index, Tensor src, *, str? reduce=None) -> "
               "Tensor",
     .compose = scatter,
     .work = td_work_inputs,
     .samples = "f[3,4] 1 [[3,0],[1,2]] f[3,3]; f[3] 0 i3[4] f[4] reduce=add; f[2] 0 i2[0] f[1]"},
    {.name = "scatter_add",
     .schema = "(Tensor input, int dim, LongTensor index, Tensor src) -> Tensor",
     .summary = "A copy of the input, with values added where gather would read.",
     .compose = scatter_add,
     .work = td_work_inputs,
     .samples = "f[3,4] 0 i3[4,3] f[4,4]; f[2,3,2] 1 i3[2,2,2] f[2,2,2]; f[] 0 i1[] f[]"},
    {.name = "index_add",
     .schema = "(Tensor input, int dim, LongTensor index, Tensor source, *, Scalar alpha=1) -> "
               "Tensor",
     .summary = "A copy of the input, with slices added where index_select would read.",
     .compose = index_add,
     .work = td_work_inputs,
     .samples = "f[3,2] 0 i3[5] f[5,2]; f[2,4] -1 i4[3] f[2,3] alpha=2; f[] 0 [0] f[]"},
    {.name = "index_copy",
     .schema = "(Tensor input, int dim, LongTensor index, Tensor source) -> Tensor",
     .summary = "A copy of the input, with slices written where index_select would read.",
     .compose = index_copy,
     .work = td_work_inputs,
     .samples = "f[3,2] 0 [2,0] f[2,2]; f[2,4] -1 i4[] f[2,1]; f[] 0 [0] f[]"},
    {.name = "index_fill",
     .schema = "(Tensor input, int dim, LongTensor index, Tensor|Scalar value) -> Tensor",
     .summary = "A copy of the input, with one value where index_select would read.",
     .compose = index_fill,
     .work = td_work_inputs,
     .samples = "f[3,2] 0 [2,-1,0] f[]; f[2,4] -1 i4[] 2; f[] 0 [0] f[]; f[2] 0 i2[0] 1"},
    {.name = "take_along_dim",
     .schema = "(Tensor input, LongTensor indices, int? dim=None) -> Tensor",
     .summary = "As gather, but the two broadcast outside dim. Without dim, both are flattened.",
     .compose = take_along_dim,
     .samples = "f[2,3] i3[1,4] 1; f[1,3] [[-1],[0]] -1; f[2,3] i6[2,2]; f[] i1[] 0"},
    {.name = "one_hot",
     .schema = "(LongTensor input, int num_classes=-1) -> Tensor",
     .summary = "Each class as a vector of zeros with a one at its position.",
     .compose = one_hot,
     .constant = true,
     .samples = "i4[2,3]; i3[] 5; i3[0] 2"},
    {.name = "embedding",
     .schema = "(LongTensor input, Tensor weight, int? padding_idx=None, float? max_norm=None, "
               "float norm_type=2.0, bool scale_grad_by_freq=False, bool sparse=False) -> Tensor",
     .summary = "The rows of weight that the input picks. Row padding_idx gets no gradient. A "
                "quantized weight gives float32.",
     .takes_blocks = true,
     .compose = embedding,
     .work = embedding_work,
     .samples = "i4[2,3] f[4,3]; i4[] f[4,2]; [0,1,1] f[3,2] padding_idx=-1"},
    {.name = "quantized_rows",
     .schema = "(Tensor weight, LongTensor index) -> Tensor",
     .takes_blocks = true,
     .infer = infer_quantized_rows,
     .kernel = {[TD_CPU] = td_cpu_quantized_rows, [TD_CUDA] = td_cuda_quantized_rows}},
    {.name = "take_along",
     .schema = "(Tensor input, int dim, LongTensor index) -> Tensor",
     .infer = infer_take,
     .kernel = {[TD_CPU] = td_cpu_take_along, [TD_CUDA] = td_cuda_take_along},
     .backward = take_backward,
     .saves = TD_SAVE(2),
     .work = td_work_inputs},
    {.name = "put_along",
     .schema = "(Tensor input, int dim, LongTensor index, Tensor source, int mode) -> Tensor",
     .infer = infer_put,
     .kernel = {[TD_CPU] = td_cpu_put_along, [TD_CUDA] = td_cuda_put_along},
     .backward = put_backward,
     .saves = TD_SAVE(2),
     .work = td_work_inputs},
};

TD_OP_TABLE(indexing, "Indexing", ops);
