/* Cutting a tensor into views along a dimension, and joining tensors. */
#include "daemon/ops/shapes/pieces.h"

#include "daemon/ops/shapes/shapes.h"
#include "daemon/tensor/growing.h"

/* PyTorch lets a vector with no elements join tensors of any shape. */
static bool is_ignored(const td_tensor *x)
{
    return x->rank == 1 && x->count == 0;
}

static bool joins(const td_tensor *a, const td_tensor *b, int dim)
{
    bool same = a->rank == b->rank;
    for (int d = 0; same && d < a->rank; d++)
        same = d == dim || a->shape[d] == b->shape[d];
    return same;
}

/* Spare rows are cleared, since a checkpoint of overlapping views has all that lies between. */
static td_tensor *new_longer(td_scope *s, const td_tensor *past, int dim, int64_t added)
{
    td_tensor *longer = NULL;
    TD_AUTO_TENSOR td_tensor *spare = NULL;
    td_status status = td_tensor_new_longer(past, dim, added, &longer, &spare, s->err);
    if (status != TD_OK)
        return td_scope_note(s, status);
    if (spare)
        td_copy_into(s, spare, td_full_like(s, spare, 0));
    return td_scope_take(s, longer);
}

static td_tensor *cat(td_scope *s, td_application *app)
{
    td_tensor *const *tensors = app->args[0].tensors;
    size_t count = app->args[0].count;
    TD_REQUIRE(s, count > 0, "the list of tensors is empty");
    const td_tensor *model = tensors[0];
    for (size_t i = 0; i < count; i++) {
        TD_REQUIRE(s, tensors[i]->rank > 0, "tensor %zu is 0-d; stack can join those", i);
        model = is_ignored(model) ? tensors[i] : model;
    }
    int dim = is_ignored(model) ? 0 : td_dim(s, app->args[1].integer, model->rank);
    app->args[1] = td_int(dim);

    td_shape shape = td_shape_with(model, dim, 0);
    for (size_t i = 0; i < count; i++) {
        if (is_ignored(tensors[i]))
            continue;
        TD_REQUIRE(s, joins(model, tensors[i], dim), "shapes %s and %s differ outside dim %d",
                   TD_SHAPE(model), TD_SHAPE(tensors[i]), dim);
        if (__builtin_add_overflow(shape.sizes[dim], tensors[i]->shape[dim], &shape.sizes[dim]))
            return td_scope_fail(s, TD_LIMIT, "the size of dim %d overflows", dim);
    }
    td_dtype dtype = td_result_type(count, tensors);
    bool appends = app->op->data && model->dtype == dtype && !td_failed(s);
    int64_t added = shape.sizes[dim] - model->shape[dim];
    td_tensor *extended = appends ? td_tensor_extend(model, dim, added) : NULL;
    td_tensor *result = extended  ? td_scope_take(s, extended)
                        : appends ? new_longer(s, model, dim, added)
                                  : td_new(s, dtype, shape.rank, shape.sizes, app->device);
    td_mark mark = td_scope_mark(s);
    int64_t start = 0;
    for (size_t i = 0; i < count && !td_failed(s); i++) {
        if (tensors[i]->count == 0)
            continue;
        if (extended && start < model->shape[dim]) {
            start = model->shape[dim];
            continue;
        }
        td_copy_into(s, td_slice(s, result, dim, start, tensors[i]->shape[dim]), tensors[i]);
        start += tensors[i]->shape[dim];
        td_scope_release(s, mark, 0, NULL);
    }
    if (extended && added && !td_failed(s))
        td_tensor_extension_filled(result);
    return result;
}

static void cat_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    int dim = (int)app->args[1].integer;
    int64_t start = 0;
    for (size_t i = 0; i < app->args[0].count; i++) {
        const td_tensor *x = app->args[0].tensors[i];
        int64_t length = is_ignored(x) ? 0 : x->shape[dim];
        if (td_wants_item(g, 0, i))
            td_give_item(g, 0, i,
                         is_ignored(x) ? td_full_like(s, x, 0)
                                       : td_slice(s, g->of[0], dim, start, length));
        start += length;
    }
}

const td_op *td_op_as_called(const td_op *op)
{
    static const bool appends = true;
    static const td_op appending = {
        .name = "cat", .infer = cat, .backward = cat_backward, .data = &appends};
    return op->infer == cat ? &appending : op;
}

static td_tensor *stack(td_scope *s, td_application *app)
{
    td_tensor *const *tensors = app->args[0].tensors;
    size_t count = app->args[0].count;
    td_tensor **slices = td_scope_allocate(s, count, sizeof(td_tensor *));
    for (size_t i = 0; i < count; i++) {
        TD_REQUIRE(s, td_tensor_same_shape(tensors[0], tensors[i]),
                   "tensor 0 has shape %s, but tensor %zu has %s", TD_SHAPE(tensors[0]), i,
                   TD_SHAPE(tensors[i]));
        slices[i] = td_do(s, "unsqueeze", tensors[i], app->args[1].integer);
    }
    return td_do(s, "cat", td_tensors(count, slices), app->args[1].integer);
}

/* The dim to cut, or -1 if the scope has failed. */
static int cut_dim(td_scope *s, const td_tensor *x, int64_t given)
{
    int dim = td_dim(s, given, x->rank);
    return TD_CHECK(s, x->rank > 0, "cannot cut a 0-d tensor") ? dim : -1;
}

static bool check_piece_count(td_scope *s, int64_t count)
{
    if (count > TD_MAX_RESULTS)
        td_scope_fail(s, TD_LIMIT, "%" PRId64 " results are over the limit of %d", count,
                      TD_MAX_RESULTS);
    return !td_failed(s);
}

/* A primitive, since as separate views each piece would cost a whole gradient. */
static td_tensor *split_sections(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    const td_arg *sections = &app->args[1];
    int dim = cut_dim(s, x, app->args[2].integer);
    if (dim < 0 || !check_piece_count(s, (int64_t)sections->count))
        return &s->placeholder;
    app->args[2] = td_int(dim);
    __int128 total = 0;
    for (size_t i = 0; i < sections->count; i++) {
        TD_REQUIRE(s, sections->ints[i] >= 0, "section %" PRId64 " is negative", sections->ints[i]);
        total += sections->ints[i];
    }
    TD_REQUIRE(s, total == x->shape[dim],
               "sections %s do not add up to %" PRId64 ", the size of dim %d",
               td_shape_text(sections->count, sections->ints).text, x->shape[dim], dim);
    int64_t start = 0;
    for (size_t i = 0; i < sections->count; start += sections->ints[i++])
        td_yield(s, app, td_slice(s, x, dim, start, sections->ints[i]));
    return NULL;
}

static void split_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_tensor *x = app->args[0].tensor;
    const td_arg *sections = &app->args[1];
    int dim = (int)app->args[2].integer;
    td_tensor *zeros = td_constant(s, td_int(0), x, td_shape_of(x));
    td_tensor **parts = td_scope_allocate(s, sections->count, sizeof(td_tensor *));
    for (size_t i = 0; i < sections->count; i++)
        parts[i] = g->of[i] ? g->of[i] : td_slice(s, zeros, dim, 0, sections->ints[i]);
    td_give(g, 0, td_do(s, "cat", td_tensors(sections->count, parts), dim));
}

/* Yields `count` pieces of `length`, or of what is left. With `squeeze` they lose the dimension. */
static td_tensor *yield_pieces(td_scope *s, td_application *app, int dim, int64_t length,
                               int64_t count, bool squeeze)
{
    td_tensor *x = app->args[0].tensor;
    if (!check_piece_count(s, count))
        return &s->placeholder;
    int64_t *sections = td_scope_allocate(s, (size_t)count, sizeof *sections);
    for (int64_t i = 0, left = x->shape[dim]; i < count; left -= sections[i++])
        sections[i] = TD_MIN(length, left);
    td_results pieces = td_do_all(s, "split_with_sizes", x, td_ints((size_t)count, sections), dim);
    for (size_t i = 0; i < pieces.count; i++)
        td_yield(s, app, squeeze ? td_do(s, "squeeze", pieces.at[i], dim) : pieces.at[i]);
    return NULL;
}

static int64_t divide_up(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

static td_tensor *split_evenly(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    int64_t length = app->args[1].integer;
    int dim = cut_dim(s, x, app->args[2].integer);
    if (dim < 0)
        return &s->placeholder;
    int64_t size = x->shape[dim];
    TD_REQUIRE(s, length >= (size > 0), "cannot split %" PRId64 " into pieces of %" PRId64, size,
               length);
    return yield_pieces(s, app, dim, length, size ? divide_up(size, length) : 1, false);
}

static td_tensor *chunk(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    int64_t chunks = app->args[1].integer;
    TD_REQUIRE(s, chunks > 0, "chunks %" PRId64 " is not positive", chunks);
    int dim = cut_dim(s, x, app->args[2].integer);
    if (dim < 0)
        return &s->placeholder;
    int64_t size = x->shape[dim], length = divide_up(size, chunks);
    return yield_pieces(s, app, dim, length, length ? divide_up(size, length) : chunks, false);
}

static td_tensor *unbind(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    int dim = cut_dim(s, x, app->args[1].integer);
    return dim < 0 ? &s->placeholder : yield_pieces(s, app, dim, 1, x->shape[dim], true);
}

static td_tensor *yield_all(td_scope *s, td_application *app, td_results pieces)
{
    for (size_t i = 0; i < pieces.count; i++)
        td_yield(s, app, pieces.at[i]);
    return NULL;
}

static td_tensor *split_into(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    int64_t count = app->args[1].integer;
    TD_REQUIRE(s, count > 0, "sections %" PRId64 " is not positive", count);
    int dim = cut_dim(s, x, app->args[2].integer);
    if (dim < 0 || !check_piece_count(s, count))
        return &s->placeholder;
    int64_t *sizes = td_scope_allocate(s, (size_t)count, sizeof *sizes);
    for (int64_t i = 0; i < count; i++)
        sizes[i] = x->shape[dim] / count + (i < x->shape[dim] % count);
    return yield_all(
        s, app, td_do_all(s, "split_with_sizes", app->args[0], td_ints((size_t)count, sizes), dim));
}

/* The pieces are Python's slices between the indices. They overlap unless the indices rise. */
static td_tensor *split_at(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    const td_arg *indices = &app->args[1];
    size_t count = indices->count + 1;
    int dim = cut_dim(s, x, app->args[2].integer);
    if (dim < 0 || !check_piece_count(s, (int64_t)count))
        return &s->placeholder;
    int64_t *sizes = td_scope_allocate(s, count, sizeof *sizes), size = x->shape[dim];
    bool rising = true;
    int64_t start = 0;
    for (size_t i = 0; i < count; start += sizes[i++]) {
        int64_t end = i < indices->count ? indices->ints[i] : size;
        sizes[i] = (end < 0 ? TD_MAX(end + size, 0) : TD_MIN(end, size)) - start;
        rising &= sizes[i] >= 0;
    }
    if (rising)
        return yield_all(s, app, td_do_all(s, "split_with_sizes", x, td_ints(count, sizes), dim));
    start = 0;
    for (size_t i = 0; i < count; start += sizes[i++])
        td_yield(s, app, td_do(s, "narrow", x, dim, start, TD_MAX(sizes[i], 0)));
    return NULL;
}

static td_tensor *split_by_tensor(td_scope *s, td_application *app)
{
    td_tensor *how = app->args[1].tensor;
    TD_REQUIRE(s, how->dtype == TD_INT64 && how->rank <= 1,
               "indices or sections must be int64 and 0-d or a vector, not %s %s",
               td_dtype_name(how->dtype), TD_SHAPE(how));
    check_piece_count(s, how->count);
    how = td_contiguous(s, td_move(s, how, TD_INT64, TD_HOST));
    if (td_failed(s))
        return &s->placeholder;
    app->args[1] = how->rank ? td_ints((size_t)how->count, how->data) : td_item(how);
    return how->rank ? split_at(s, app) : split_into(s, app);
}

/* Making a view costs about as much as copying this many elements. */
enum {
    PIECE_WORK = 512
};

static int64_t cutting_work(const td_application *app)
{
    const td_arg *how = &app->args[1];
    if (how->kind == TD_ARG_INTS)
        return (int64_t)how->count * PIECE_WORK;
    const td_tensor *x = app->args[0].tensor;
    int64_t longest = 1;
    for (int d = 0; d < x->rank; d++)
        longest = TD_MAX(longest, x->shape[d]);
    return td_product(TD_INTS(longest / TD_MAX(how->integer, 1), PIECE_WORK));
}

static int64_t chunk_work(const td_application *app)
{
    return td_product(TD_INTS(app->args[1].integer, PIECE_WORK));
}

static int64_t joining_work(const td_application *app)
{
    return TD_MAX(td_work_inputs(app), (int64_t)app->args[0].count * PIECE_WORK);
}

#define SPLIT_SECTIONS .infer = split_sections, .backward = split_backward, .work = cutting_work

static const td_op ops[] = {
    {.name = "cat",
     .schema = "(Tensor[] tensors, int dim=0) -> Tensor",
     .summary = "Joins tensors along a dimension that they have.",
     .infer = cat,
     .backward = cat_backward,
     .work = joining_work,
     .samples = "f[2,3],f[1,3]; f[2,1],F[2,2],f[2,0],f[2,3] -1; f[0],f[2,2] 1"},
    {.name = "stack",
     .schema = "(Tensor[] tensors, int dim=0) -> Tensor",
     .summary = "Joins tensors of one shape along a new dimension.",
     .compose = stack,
     .work = joining_work,
     .samples = "f[2,3],f[2,3] -1; f[],f[],f[]"},
    {.name = "split",
     .schema = "(Tensor tensor, int split_size_or_sections, int dim=0) -> Tensor[]",
     .summary = "Views along dim, all of one size but for the last, or of the listed sizes.",
     .compose = split_evenly,
     .work = cutting_work,
     .samples = "f[5,2] 2; f[2,0] 3 1"},
    {.name = "split",
     .schema = "(Tensor tensor, int[] split_size_or_sections, int dim=0) -> Tensor[]",
     SPLIT_SECTIONS,
     .samples = "f[2,4] [1,0,3] -1"},
    {.name = "chunk",
     .schema = "(Tensor input, int chunks, int dim=0) -> Tensor[]",
     .summary = "At most that many views along dim, all of one size but for the last.",
     .compose = chunk,
     .work = chunk_work,
     .samples = "f[5,2] 2; f[2,4] 3 -1; f[0] 2"},
    {.name = "tensor_split",
     .schema = "(Tensor input, int sections, int dim=0) -> Tensor[]",
     .summary = "Views along dim: that many of nearly one size, or those between the indices.",
     .compose = split_into,
     .work = chunk_work,
     .samples = "f[5,2] 3; f[2,2] 3 -1"},
    {.name = "tensor_split",
     .schema = "(Tensor input, int[] indices, int dim=0) -> Tensor[]",
     .compose = split_at,
     .work = cutting_work,
     .samples = "f[2,5] [1,-1,9] 1; f[4] [3,1]; f[2] []"},
    {.name = "tensor_split",
     .schema = "(Tensor input, LongTensor tensor_indices_or_sections, int dim=0) -> Tensor[]",
     .compose = split_by_tensor,
     .mixes_devices = true,
     .samples = "f[4] i5[2]"},
    {.name = "unbind",
     .schema = "(Tensor input, int dim=0) -> Tensor[]",
     .summary = "A view of each slice along dim, without that dimension.",
     .compose = unbind,
     .samples = "f[3]; f[2,3,2] 1"},
    {.name = "split_with_sizes",
     .schema = "(Tensor input, int[] split_sizes, int dim) -> Tensor[]",
     SPLIT_SECTIONS},
};

TD_OP_TABLE(pieces, "Shapes", ops);
