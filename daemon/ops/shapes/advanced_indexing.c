/* Indexing by a list of tensors, as x[rows, :, columns] does in PyTorch. The indexed dimensions are
 * merged into one, and the indices into positions along it. */
#include "daemon/ops/shapes/indices.h"

typedef struct selection {
    unsigned dims;        /* a bit for each indexed dimension */
    int64_t size;         /* of those, merged */
    td_tensor *positions; /* in the shape that the indices broadcast to */
    int at;               /* where the merged dimension stands */
    td_shape ordered;     /* the input's shape, with the indexed dimensions together from `at` on */
    int64_t order[TD_MAX_RANK]; /* the input's dimension for each of those */
    td_shape merged, result;
} selection;

/* One tensor of the list, which indexes `span` dimensions from `dim` on. */
typedef struct item {
    td_tensor *index;
    int dim, span;
} item;

static bool is_mask(const td_tensor *index)
{
    return index->dtype == TD_BOOL || index->dtype == TD_UINT8;
}

static int64_t size_of(const td_tensor *input, const item *it)
{
    return td_product(td_ints((size_t)it->span, &input->shape[it->dim]));
}

static bool check_mask(td_scope *s, const td_tensor *input, const item *it)
{
    bool same = true;
    for (int d = 0; d < it->span; d++)
        same &= it->index->shape[d] == input->shape[it->dim + d];
    return TD_CHECK(s, it->span > 0, "a 0-d mask indexes no dimension") &&
           TD_CHECK(s, same, "mask %s does not match input %s from dim %d on", TD_SHAPE(it->index),
                    TD_SHAPE(input), it->dim);
}

/* Leaves out the nulls, and returns how many items there are; 0 if the scope has failed. */
static size_t list_items(td_scope *s, const td_tensor *input, const td_arg *indices,
                         item items[TD_MAX_RANK])
{
    size_t count = 0;
    int dim = 0;
    for (size_t i = 0; i < indices->count; i++) {
        td_tensor *index = indices->tensors[i];
        item it = {index, dim, index && is_mask(index) ? index->rank : 1};
        dim += it.span;
        if (!TD_CHECK(s, dim <= input->rank, "there are too many indices for input %s",
                      TD_SHAPE(input)))
            return 0;
        if (!index)
            continue;
        if (is_mask(index) && !check_mask(s, input, &it))
            return 0;
        it.index = td_move(s, index, index->dtype, input->device);
        items[count++] = it;
    }
    return TD_CHECK(s, count > 0, "indices has no tensor") ? count : 0;
}

static td_tensor *positions_of(td_scope *s, const td_tensor *input, const item *items, size_t count)
{
    td_tensor *indices[TD_MAX_RANK] = {0};
    for (size_t i = 0; i < count; i++) {
        td_tensor *index = items[i].index;
        if (is_mask(index))
            index = td_do(s, "flatten", td_do(s, "nonzero", td_do(s, "flatten", index)));
        indices[i] = td_as_index(s, index);
    }
    /* Indices that pick nothing may be out of range. */
    td_shape shape = td_broadcast(s, count, indices);
    if (td_product(td_sizes(&shape)) == 0)
        return td_new(s, TD_INT64, shape.rank, shape.sizes, input->device);
    td_tensor *positions = NULL;
    for (size_t i = 0; i < count; i++) {
        int64_t size = size_of(input, &items[i]);
        td_tensor *index = indices[i];
        if (!is_mask(items[i].index))
            index = td_wrap_index(s, index, items[i].dim, size);
        positions = positions ? td_do(s, "add", index, positions, TD_KEY("alpha", size)) : index;
    }
    return positions;
}

static void append(td_shape *shape, int count, const int64_t *sizes)
{
    for (int i = 0; i < count; i++)
        shape->sizes[shape->rank++] = sizes[i];
}

/* Adjacent indexed dimensions stay where they are. Separated ones come first. */
static void arrange(td_scope *s, const td_tensor *input, selection *c)
{
    int first = __builtin_ctz(c->dims), indexed = __builtin_popcount(c->dims);
    c->at = c->dims >> first == (1U << indexed) - 1 ? first : 0;
    c->ordered.rank = input->rank;
    for (int d = 0, picked = c->at, other = 0; d < input->rank; d++) {
        other += other == c->at ? indexed : 0;
        int place = c->dims >> d & 1 ? picked++ : other++;
        c->order[place] = d;
        c->ordered.sizes[place] = input->shape[d];
    }
    if (!td_check_rank(s, (size_t)(input->rank - indexed) + (size_t)c->positions->rank))
        return;
    int after = c->at + indexed;
    append(&c->merged, c->at, c->ordered.sizes);
    c->result = c->merged;
    append(&c->merged, 1, &c->size);
    append(&c->result, c->positions->rank, c->positions->shape);
    append(&c->merged, input->rank - after, &c->ordered.sizes[after]);
    append(&c->result, input->rank - after, &c->ordered.sizes[after]);
}

static selection selection_of(td_scope *s, const td_tensor *input, const item *items, size_t count)
{
    selection c = {.size = 1, .positions = positions_of(s, input, items, count)};
    for (size_t i = 0; i < count; i++) {
        c.dims |= ((1U << items[i].span) - 1) << items[i].dim;
        c.size *= size_of(input, &items[i]);
    }
    arrange(s, input, &c);
    return c;
}

static td_tensor *merged(td_scope *s, td_tensor *input, const selection *c)
{
    if (c->dims == 1U << c->at)
        return input;
    td_tensor *ordered = td_do(s, "permute", input, td_ints((size_t)input->rank, c->order));
    return td_do(s, "reshape", ordered, td_sizes(&c->merged));
}

static td_tensor *unmerged(td_scope *s, td_tensor *x, const selection *c)
{
    int64_t inverse[TD_MAX_RANK];
    for (int d = 0; d < c->ordered.rank; d++)
        inverse[c->order[d]] = d;
    td_tensor *ordered = td_do(s, "reshape", x, td_sizes(&c->ordered));
    return td_do(s, "permute", ordered, td_ints((size_t)c->ordered.rank, inverse));
}

static td_tensor *index_by(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    item items[TD_MAX_RANK];
    size_t count = list_items(s, input, &app->args[1], items);
    if (count == 0)
        return &s->placeholder;
    selection c = selection_of(s, input, items, count);
    td_tensor *slices =
        td_do(s, "index_select", merged(s, input, &c), c.at, td_do(s, "flatten", c.positions));
    return td_do(s, "reshape", slices, td_sizes(&c.result));
}

/* In the input's dtype and on its device. As in an assignment, leading sizes of 1 are dropped. */
static td_tensor *values_for(td_scope *s, const td_tensor *input, td_tensor *values)
{
    if (values->role == TD_ROLE_NUMBER) {
        td_arg number = td_item(values);
        td_check_fits(s, "values", &number, input->dtype);
        return td_constant(s, number, input, TD_NONE);
    }
    if (values->count != 1)
        td_check_same_dtype(s, input, values);
    int ones = 0;
    while (ones < values->rank && values->shape[ones] == 1)
        ones++;
    if (ones > 0)
        values = td_do(s, "reshape", values,
                       td_ints((size_t)(values->rank - ones), &values->shape[ones]));
    return td_move(s, values, input->dtype, input->device);
}

/* One value under one mask needs no positions. */
static td_tensor *fill_masked(td_scope *s, td_tensor *input, const item *mask, td_tensor *value)
{
    td_shape shape = {0};
    for (int d = mask->dim; d < input->rank; d++)
        shape.sizes[shape.rank++] = d < mask->dim + mask->span ? input->shape[d] : 1;
    return td_where(s, td_do(s, "reshape", mask->index, td_sizes(&shape)), value, input);
}

static td_tensor *index_put(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor, *values = values_for(s, input, app->args[2].tensor);
    bool accumulate = app->args[3].integer;
    item items[TD_MAX_RANK];
    size_t count = list_items(s, input, &app->args[1], items);
    if (count == 0)
        return &s->placeholder;
    if (count == 1 && is_mask(items[0].index) && values->rank == 0 && !accumulate)
        return fill_masked(s, input, &items[0], values);

    selection c = selection_of(s, input, items, count);
    TD_REQUIRE(s, td_broadcasts_to(values, c.result.rank, c.result.sizes),
               "values %s do not broadcast to %s, which the indices pick",
               TD_SHAPE(app->args[2].tensor), TD_SHAPE_TEXT(c.result));
    td_shape slices = c.merged;
    slices.sizes[c.at] = c.positions->count;
    values = td_expand(s, values, c.result.rank, c.result.sizes);
    td_tensor *result =
        td_do(s, accumulate ? "index_add" : "index_copy", merged(s, input, &c), c.at,
              td_do(s, "flatten", c.positions), td_do(s, "reshape", values, td_sizes(&slices)));
    return unmerged(s, result, &c);
}

/* The indices broadcast to no more than the product of their counts. One index copies no input. */
static int64_t index_work(const td_application *app)
{
    const td_tensor *input = app->args[0].tensor;
    const td_arg *indices = &app->args[1];
    int64_t work = 1;
    for (size_t i = 0; i < indices->count; i++)
        work = td_product(TD_INTS(work, indices->tensors[i] ? indices->tensors[i]->count : 1));
    bool takes_rows = indices->count == 1 && input->rank > 0 && input->count > 0 &&
                      indices->tensors[0] && !is_mask(indices->tensors[0]);
    if (takes_rows)
        return td_product(TD_INTS(work, input->count / input->shape[0]));
    return TD_MAX(td_product(TD_INTS(work, input->count)), td_work_inputs(app));
}

static int64_t index_put_work(const td_application *app)
{
    return TD_MAX(index_work(app), td_work_inputs(app));
}

static const td_op ops[] = {
    {.name = "index",
     .schema = "(Tensor input, Tensor?[] indices) -> Tensor",
     .summary = "What input[indices] picks in PyTorch. Each item is a tensor of indices, a mask, "
                "or null for a whole dimension.",
     .compose = index_by,
     .mixes_devices = true,
     .work = index_work,
     .samples = "f[4,3] i4[2,3]; f[2,3,4] null,i3[2,1],[-1,0,3]; f[2,3,4] i2[3],null,i4[];"
                "f[2,3,2] b[2,3]; f[3,2] null,b[2]; f[3,0] i3[2]; f[3] i3[0]"},
    {.name = "index_put",
     .schema = "(Tensor input, Tensor?[] indices, Tensor|Scalar values, bool accumulate=False) -> "
               "Tensor",
     .summary = "A copy of the input, with values written or added where index would read.",
     .compose = index_put,
     .mixes_devices = true,
     .work = index_put_work,
     .samples = "f[4,3] [-1,1], f[3]; f[2,3,4] [1,0],null,[2,2] f[2,3]; f[2,3] b[2,3] f[];"
                "f[2,3] null,i3[2,2] f[2,2] true; f[3,2] b[3] 1 true; f[3] i3[0] f[0]"},
};

TD_OP_TABLE(advanced_indexing, "Indexing", ops);
