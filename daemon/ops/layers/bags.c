/* Embeddings that are combined in groups, called bags. Entries that are padding go to one more bag
 * at the end, which is then dropped. */
#include <inttypes.h>
#include <math.h>

#include "daemon/ops/layers/layers.h"

/* The parameters. */
enum {
    INPUT,
    WEIGHT,
    OFFSETS,
    MAX_NORM,
    NORM_TYPE,
    SCALE_GRAD,
    MODE,
    SPARSE,
    SAMPLE_WEIGHTS,
    LAST_OFFSET,
    PADDING,
};

typedef enum bag_mode {
    SUM,
    MEAN,
    MAX,
} bag_mode;

typedef struct bagging {
    int64_t count;
    td_tensor *of_entry; /* a vector with the bag of each entry */
} bagging;

static int64_t read_integer(td_scope *s, td_tensor *x)
{
    return td_item(td_move(s, x, TD_INT64, TD_HOST)).integer;
}

static td_tensor *numbers_below(td_scope *s, int64_t end, td_device device)
{
    return td_do(s, "arange", end, TD_KEY("device", device));
}

/* How often each number below `end` is in the vector. */
static td_tensor *tally(td_scope *s, td_tensor *numbers, int64_t end)
{
    td_tensor *zeros = td_filled(s, td_int(0), TD_INT64, 1, &end, numbers->device);
    return td_do(s, "index_add", zeros, 0, numbers, td_full_like(s, numbers, 1));
}

static bool check_offsets(td_scope *s, td_tensor *offsets, int64_t entries, bool has_end)
{
    if (offsets->count == 0)
        return TD_CHECK(s, !has_end, "include_last_offset needs at least one offset");
    int64_t first = read_integer(s, td_do(s, "select", offsets, 0, 0));
    int64_t last = read_integer(s, td_do(s, "select", offsets, 0, -1));
    td_tensor *falls =
        td_do(s, "lt", td_do(s, "slice", offsets, 0, 1), td_do(s, "slice", offsets, 0, 0, -1));
    bool ordered = !read_integer(s, td_do(s, "any", falls));
    return TD_CHECK(s, first == 0, "offsets start at %" PRId64 ", not 0", first) &&
           TD_CHECK(s, ordered, "offsets are not in ascending order") &&
           TD_CHECK(s, has_end ? last == entries : last <= entries,
                    "offsets end at %" PRId64 ", but input has %" PRId64 " entries", last, entries);
}

static bagging bags_of_offsets(td_scope *s, td_tensor *offsets, int64_t entries, bool has_end)
{
    bagging none = {0, &s->placeholder};
    if (!TD_CHECK(s,
                  offsets->rank == 1 && (offsets->dtype == TD_INT64 || offsets->dtype == TD_INT32),
                  "offsets must be a vector of int64 or int32, not %s %s",
                  td_dtype_name(offsets->dtype), TD_SHAPE(offsets)) ||
        !check_offsets(s, offsets, entries, has_end))
        return none;
    /* An entry's bag is the number of later bags that have begun by then. */
    td_tensor *later = td_cast(s, td_do(s, "slice", offsets, 0, 1), TD_INT64);
    td_tensor *begun = td_do(s, "narrow", tally(s, later, entries + 1), 0, 0, entries);
    return (bagging){offsets->count - has_end, td_do(s, "cumsum", begun, 0)};
}

static bagging read_bags(td_scope *s, const td_arg *a)
{
    td_tensor *input = a[INPUT].tensor, *offsets = a[OFFSETS].tensor;
    if (!TD_CHECK(s, input->rank == (offsets ? 1 : 2),
                  "input has shape %s, but must be a vector with offsets, or a matrix without",
                  TD_SHAPE(input)))
        return (bagging){0, &s->placeholder};
    if (offsets)
        return bags_of_offsets(s, offsets, input->count, a[LAST_OFFSET].integer);
    td_tensor *entries = numbers_below(s, input->count, input->device);
    return (bagging){input->shape[0],
                     td_do(s, "floor_divide", entries, TD_MAX(input->shape[1], 1))};
}

/* For each bag and column, the least of the entries' `values`, or `empty`. */
static td_tensor *least_in_bag(td_scope *s, const bagging *bags, td_tensor *values, td_arg empty)
{
    int64_t shape[] = {bags->count + 1, values->shape[1]};
    td_tensor *index = td_expand(s, td_do(s, "unsqueeze", bags->of_entry, 1), 2, values->shape);
    return td_do(s, "scatter_reduce", td_filled(s, empty, values->dtype, 2, shape, values->device),
                 0, index, values, "amin");
}

static td_tensor *is_least(td_scope *s, const bagging *bags, td_tensor *values, td_arg empty)
{
    td_tensor *least = least_in_bag(s, bags, values, empty);
    return td_do(s, "eq", values, td_do(s, "index_select", least, 0, bags->of_entry));
}

/* As in PyTorch, the first of equal values gets the whole gradient, NaN wins only if it is the
 * first in its bag, and an empty bag gives zeros. */
static td_tensor *maxima(td_scope *s, const bagging *bags, td_tensor *rows)
{
    td_arg none = td_int(rows->shape[0]);
    td_mark mark = td_scope_mark(s);
    td_tensor *entries = td_do(s, "unsqueeze", numbers_below(s, none.integer, rows->device), 1);
    td_tensor *keys = td_do(s, "neg", td_detach(s, rows));
    td_tensor *for_nan = td_where(s, is_least(s, bags, entries, none), -INFINITY, INFINITY);
    keys = td_where(s, td_do(s, "isnan", keys), for_nan, keys);
    td_tensor *best = td_where(s, is_least(s, bags, keys, td_float(INFINITY)), entries, none);
    td_tensor *winners = least_in_bag(s, bags, best, none);
    td_scope_release(s, mark, 1, &winners);
    return td_do(s, "gather", td_do(s, "pad", rows, TD_INTS(0, 0, 0, 1)), 0, winners);
}

static td_tensor *combine(td_scope *s, const bagging *bags, td_tensor *rows, bag_mode mode)
{
    if (mode == MAX)
        return maxima(s, bags, rows);
    int64_t shape[] = {bags->count + 1, rows->shape[1]};
    td_tensor *zeros = td_filled(s, td_int(0), rows->dtype, 2, shape, rows->device);
    td_tensor *sums = td_do(s, "index_add", zeros, 0, bags->of_entry, rows);
    if (mode == SUM)
        return sums;
    td_tensor *sizes = td_do(s, "clamp", tally(s, bags->of_entry, shape[0]), 1);
    return td_div(s, sums, td_do(s, "unsqueeze", sizes, 1));
}

static td_tensor *weighted(td_scope *s, const td_arg *a, td_tensor *rows, bag_mode mode)
{
    td_tensor *factors = a[SAMPLE_WEIGHTS].tensor;
    if (!factors)
        return rows;
    TD_REQUIRE(s, mode == SUM, "per_sample_weights needs mode sum, not %s", a[MODE].string);
    TD_REQUIRE(s, td_tensor_same_shape(factors, a[INPUT].tensor),
               "per_sample_weights has shape %s, but input has %s", TD_SHAPE(factors),
               TD_SHAPE(a[INPUT].tensor));
    td_check_same_dtype(s, a[WEIGHT].tensor, factors);
    return td_mul(s, rows, td_reshaped(s, td_widen(s, factors), TD_INTS(factors->count, 1)));
}

static td_tensor *embedding_bag(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    td_tensor *weight = a[WEIGHT].tensor, *entries = td_do(s, "flatten", a[INPUT].tensor);
    bag_mode mode = (bag_mode)td_choice(s, "mode", a[MODE].string, "sum|mean|max");
    td_check_floating(s, "weight", weight->dtype);
    td_tensor *rows = td_do(s, "embedding", entries, weight, TD_NONE, a[MAX_NORM], a[NORM_TYPE],
                            a[SCALE_GRAD], a[SPARSE]);
    bagging bags = read_bags(s, a);
    if (a[PADDING].kind != TD_ARG_NONE) {
        int64_t padding = a[PADDING].integer, count = td_size_from_end(weight, -2);
        TD_REQUIRE(s, padding >= -count && padding < count,
                   "padding_idx %" PRId64 " is out of range for %" PRId64 " rows", padding, count);
        td_tensor *padded = td_do(s, "eq", entries, padding < 0 ? padding + count : padding);
        bags.of_entry = td_where(s, padded, bags.count, bags.of_entry);
    }
    TD_REQUIRE(s, bags.count < INT64_MAX, "input %s has too many bags", TD_SHAPE(a[INPUT].tensor));
    td_tensor *all = combine(s, &bags, weighted(s, a, td_widen(s, rows), mode), mode);
    return td_cast(s, td_do(s, "narrow", all, 0, 0, bags.count), weight->dtype);
}

static const td_op ops[] = {
    {.name = "embedding_bag",
     .schema = "(LongTensor input, Tensor weight, LongTensor? offsets=None, float? max_norm=None, "
               "float norm_type=2.0, bool scale_grad_by_freq=False, str mode='mean', "
               "bool sparse=False, Tensor? per_sample_weights=None, "
               "bool include_last_offset=False, int? padding_idx=None) -> Tensor",
     .summary = "The sum, mean or max of the embeddings in each bag: a row of the input, or its "
                "entries from one offset up to the next.",
     .compose = embedding_bag,
     .samples = "i4[2,3] f[4,2]; i4[5] f[4,2] [0,2,2] mode=sum per_sample_weights=f[5];"
                "i3[5] f[3,2] [0,0,3,5] mode=max include_last_offset=true padding_idx=1;"
                "i3[0] f[3,2] [0] mode=max"},
};

TD_OP_TABLE(bags, "Layers", ops);
