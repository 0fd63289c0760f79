/* Ops that copy elements into another order or pattern. */
#include "daemon/ops/shapes/shapes.h"

static td_tensor *repeat(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    const td_shape repeats = td_shape_from(s, app->args[1]);
    int added = repeats.rank - x->rank;
    TD_REQUIRE(s, added >= 0, "repeats %s has fewer dimensions than shape %s",
               TD_SHAPE_TEXT(repeats), TD_SHAPE(x));
    td_shape given = repeats, shape = repeats;
    for (int d = 0; d < shape.rank; d++) {
        TD_REQUIRE(s, repeats.sizes[d] >= 0, "repeats %s has a negative number",
                   TD_SHAPE_TEXT(repeats));
        given.sizes[d] = d < added ? 1 : x->shape[d - added];
        if (__builtin_mul_overflow(given.sizes[d], repeats.sizes[d], &shape.sizes[d]))
            return td_scope_fail(s, TD_LIMIT, "the size of shape %s repeated %s times overflows",
                                 TD_SHAPE(x), TD_SHAPE_TEXT(repeats));
    }
    if (!td_check_shape(s, x->dtype, &shape))
        return &s->placeholder;
    if (td_product(td_sizes(&shape)) == 0)
        return td_nothing_of(s, x, td_sizes(&shape));

    /* One dimension at a time, since all at once would need twice the rank. */
    td_mark mark = td_scope_mark(s);
    for (int d = shape.rank - 1; d >= 0; d--) {
        if (repeats.sizes[d] == 1)
            continue;
        int64_t outer = td_product(td_ints((size_t)d, given.sizes));
        x = td_do(s, "expand", td_do(s, "reshape", x, outer, 1, -1), -1, repeats.sizes[d], -1);
        td_scope_release(s, mark, 1, &x);
    }
    return td_do(s, "reshape", x, td_sizes(&shape));
}

static int64_t repeat_work(const td_application *app)
{
    return td_product(TD_INTS(app->args[0].tensor->count, td_product(app->args[1])));
}

static td_tensor *tile(td_scope *s, td_application *app)
{
    td_shape given = td_shape_from(s, app->args[1]);
    td_shape repeats = {TD_MAX(given.rank, app->args[0].tensor->rank)};
    for (int d = 0, own = given.rank - repeats.rank; d < repeats.rank; d++, own++)
        repeats.sizes[d] = own < 0 ? 1 : given.sizes[own];
    return td_do(s, "repeat", app->args[0], td_sizes(&repeats));
}

static td_tensor *flip(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    unsigned dims = app->args[1].count ? td_dim_mask(s, &app->args[1], x->rank) : 0;
    td_mark mark = td_scope_mark(s);
    for (int d = 0; d < x->rank && x->count > 0; d++) {
        if (!(dims >> d & 1) || x->shape[d] == 1)
            continue;
        td_tensor *index = td_do(s, "arange", x->shape[d] - 1, -1, -1, TD_KEY("device", x->device));
        x = td_do(s, "index_select", x, d, index);
        td_scope_release(s, mark, 1, &x);
    }
    return x;
}

/* How many elements move from the end to the start. */
static int64_t wrapped(int64_t shift, int64_t size)
{
    return size == 0 ? 0 : shift % size + (shift % size < 0 ? size : 0);
}

static td_tensor *rotate(td_scope *s, td_tensor *x, int dim, int64_t shift)
{
    if (shift == 0 || td_failed(s))
        return x;
    td_results parts = td_do_all(s, "split", x, TD_INTS(x->shape[dim] - shift, shift), dim);
    return td_do(s, "cat", TD_TENSORS(parts.at[1], parts.at[0]), dim);
}

static td_tensor *roll(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    const td_arg *shifts = &app->args[1], *dims = &app->args[2];
    TD_REQUIRE(s, shifts->count == TD_MAX(dims->count, 1), "there are %zu shifts for %zu dims",
               shifts->count, dims->count);
    if (dims->count == 0) {
        td_tensor *line = rotate(s, td_do(s, "flatten", x), 0, wrapped(shifts->ints[0], x->count));
        return td_do(s, "reshape", line, td_shape_of(x));
    }
    /* A dim may be listed many times. */
    int64_t totals[TD_MAX_RANK] = {0};
    for (size_t i = 0; i < dims->count; i++) {
        int d = td_dim(s, dims->ints[i], x->rank);
        int64_t size = x->rank ? x->shape[d] : 1;
        totals[d] = wrapped(totals[d] - size + wrapped(shifts->ints[i], size), size);
    }
    td_mark mark = td_scope_mark(s);
    for (int d = 0; d < x->rank; d++) {
        x = rotate(s, x, d, totals[d]);
        td_scope_release(s, mark, 1, &x);
    }
    return x;
}

/* The op's data is the comparison of column with row that keeps an element. */
static td_tensor *triangle(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    TD_REQUIRE(s, x->rank >= 2, "shape %s has fewer than 2 dimensions", TD_SHAPE(x));
    if (x->count == 0)
        return x;
    int64_t rows = x->shape[x->rank - 2], columns = x->shape[x->rank - 1];
    int64_t offset = TD_MIN(TD_MAX(app->args[1].integer, -rows), columns);
    td_tensor *edge = td_do(s, "unsqueeze", td_iota(s, offset, offset + rows, x->device), 1);
    td_tensor *kept = td_do(s, app->op->data, td_iota(s, 0, columns, x->device), edge);
    return td_where(s, kept, x, td_constant(s, td_int(0), x, TD_NONE));
}

static const td_op ops[] = {
    {.name = "repeat",
     .schema = "(Tensor input, int... repeats) -> Tensor",
     .summary = "Tiles the input that many times along each dimension.",
     .compose = repeat,
     .work = repeat_work,
     .samples = "f[2,3] 2 1; f[2,1] [2,3,2]; f[] [3]; f[2] [0,2]; f[] []"},
    {.name = "tile",
     .schema = "(Tensor input, int... dims) -> Tensor",
     .summary = "As repeat, but leading dimensions may be left out.",
     .compose = tile,
     .work = repeat_work,
     .samples = "f[2,3] 2; f[2] [2,2]; f[2] []"},
    {.name = "flip",
     .schema = "(Tensor input, int... dims) -> Tensor",
     .summary = "Reverses the order along these dimensions.",
     .compose = flip,
     .work = td_work_inputs,
     .samples = "f[2,3,4] [0,-1]; f[3] []; f[] [0]; f[2,0] [0]"},
    {.name = "roll",
     .schema = "(Tensor input, int[] shifts, int[]? dims=None) -> Tensor",
     .summary = "Shifts elements along dims, or through the flattened input, and wraps around.",
     .compose = roll,
     .work = td_work_inputs,
     .samples = "f[2,3] 2; f[3,4] [1,-5] [0,1]; f[] 1; f[0,2] 1 0"},
    {.name = "tril",
     .schema = "(Tensor input, int diagonal=0) -> Tensor",
     .summary = "Zeroes what lies above a diagonal of the last two dimensions.",
     .compose = triangle,
     .data = "le",
     .work = td_work_inputs,
     .samples = "f[3,4]; f[2,3,3] -1; f[0,2]"},
    {.name = "triu",
     .schema = "(Tensor input, int diagonal=0) -> Tensor",
     .summary = "Zeroes what lies below a diagonal of the last two dimensions.",
     .compose = triangle,
     .data = "ge",
     .work = td_work_inputs,
     .samples = "f[3,4]; f[2,3,3] 1"},
};

TD_OP_TABLE(rearrange, "Shapes", ops);
