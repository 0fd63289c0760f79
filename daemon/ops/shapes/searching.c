/* Finding the places of values in sorted sequences, and counting the values in bins. */
#include <math.h>

#include "daemon/ops/shapes/indices.h"

/* A binary search for all values at once, along the last dimension. It probes where PyTorch does,
 * so the two agree even if a sequence has NaN. */
static td_tensor *search(td_scope *s, td_tensor *sequence, td_tensor *values, bool right)
{
    int64_t size = sequence->shape[sequence->rank - 1];
    td_tensor *bounds[] = {
        td_filled(s, td_int(0), TD_INT64, values->rank, values->shape, values->device),
        td_filled(s, td_int(size), TD_INT64, values->rank, values->shape, values->device),
    };
    td_mark mark = td_scope_mark(s);
    for (int64_t left = size; left > 0; left /= 2) {
        td_tensor *middle = td_do(s, "bitwise_right_shift", td_add(s, bounds[0], bounds[1]), 1);
        td_tensor *probe = td_do(s, "gather", sequence, -1, td_do(s, "minimum", middle, size - 1));
        td_tensor *beyond = td_do(s, right ? "gt" : "ge", probe, values);
        td_tensor *next = td_do(s, "minimum", td_add(s, middle, 1), bounds[1]);
        bounds[0] = td_where(s, beyond, bounds[0], next);
        bounds[1] = td_where(s, beyond, middle, bounds[1]);
        td_scope_release(s, mark, TD_COUNT(bounds), bounds);
    }
    return bounds[0];
}

/* Gives two tensors, of which one may be a bare number, their common dtype and device. */
static void unify(td_scope *s, td_tensor *pair[2], td_device device)
{
    td_dtype dtype = td_result_type(2, pair);
    for (size_t i = 0; i < 2; i++) {
        if (pair[i]->role == TD_ROLE_NUMBER) {
            td_arg number = td_item(pair[i]);
            td_check_fits(s, "the number", &number, dtype);
        }
        pair[i] = td_move(s, pair[i], dtype, device);
    }
}

static td_tensor *places(td_scope *s, td_tensor *sequence, td_tensor *input, bool out_int32,
                         bool right)
{
    TD_REQUIRE(s, sequence->rank > 0, "a 0-d tensor is no sequence");
    bool fits = sequence->rank == 1 || sequence->rank == input->rank;
    for (int d = 0; fits && d < sequence->rank - 1; d++)
        fits = sequence->shape[d] == input->shape[d];
    TD_REQUIRE(s, fits, "sorted_sequence %s and input %s differ before their last dimension",
               TD_SHAPE(sequence), TD_SHAPE(input));
    td_dtype dtype = out_int32 ? TD_INT32 : TD_INT64;
    td_arg size = td_int(sequence->shape[sequence->rank - 1]);
    td_check_fits(s, "the sequence's length", &size, dtype);
    td_tensor *pair[] = {sequence, input};
    unify(s, pair, sequence->device);
    td_tensor *values = sequence->rank == 1 ? td_do(s, "flatten", pair[1]) : pair[1];
    td_tensor *found = search(s, pair[0], values, right);
    return td_do(s, "reshape", td_cast(s, found, dtype), td_shape_of(input));
}

static td_tensor *searchsorted(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    td_tensor *sequence = args[0].tensor, *sorter = args[5].tensor;
    bool right =
        args[4].string ? td_choice(s, "side", args[4].string, "left|right") == 1 : args[3].integer;
    TD_REQUIRE(s, right || !args[3].integer, "side is left, but right is true");
    if (sorter) {
        TD_REQUIRE(s, td_tensor_same_shape(sorter, sequence),
                   "sorter %s and sorted_sequence %s differ in shape", TD_SHAPE(sorter),
                   TD_SHAPE(sequence));
        sequence = td_do(s, "gather", sequence, -1, sorter);
    }
    return places(s, sequence, args[1].tensor, args[2].integer, right);
}

static td_tensor *bucketize(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    TD_REQUIRE(s, args[1].tensor->rank == 1, "boundaries %s is not a vector",
               TD_SHAPE(args[1].tensor));
    return places(s, args[1].tensor, args[0].tensor, args[2].integer, args[3].integer);
}

static td_tensor *isin(td_scope *s, td_application *app)
{
    td_tensor *pair[] = {app->args[0].tensor, app->args[1].tensor};
    bool invert = app->args[3].integer;
    unify(s, pair, app->device);
    /* NaN equals nothing, and would mislead the search. */
    td_tensor *tests = td_do(s, "masked_select", pair[1], td_do(s, "eq", pair[1], pair[1]));
    if (tests->count == 0)
        return td_filled(s, td_bool(invert), TD_BOOL, pair[0]->rank, pair[0]->shape, app->device);
    tests = td_do(s, "sort", tests);
    td_tensor *values = td_do(s, "flatten", pair[0]);
    td_tensor *found = td_do(s, "minimum", search(s, tests, values, false), tests->count - 1);
    td_tensor *result = td_do(s, invert ? "ne" : "eq", td_do(s, "gather", tests, 0, found), values);
    return td_do(s, "reshape", result, td_shape_of(pair[0]));
}

static td_tensor *sum_into(td_scope *s, int64_t bins, td_tensor *index, td_tensor *weights)
{
    td_tensor *zeros = td_constant(s, td_int(0), weights, td_ints(1, &bins));
    return td_put(s, zeros, 0, index, weights, TD_PUT_ADD);
}

static td_tensor *bincount(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor, *weights = app->args[1].tensor;
    int64_t bins = app->args[2].integer;
    bool whole = !td_dtype_is_floating(input->dtype) && input->dtype != TD_BOOL;
    TD_REQUIRE(s, input->rank == 1 && whole, "input must be a vector of integers, not %s %s",
               td_dtype_name(input->dtype), TD_SHAPE(input));
    TD_REQUIRE(s, bins >= 0, "minlength %" PRId64 " is negative", bins);
    TD_REQUIRE(s, !weights || td_tensor_same_shape(weights, input),
               "weights %s and input %s differ in shape", TD_SHAPE(weights), TD_SHAPE(input));
    if (input->count == 0)
        return td_filled(s, td_int(0), TD_INT64, 1, &bins, input->device);
    input = td_cast(s, input, TD_INT64);
    int64_t least = td_read_back(s, td_do(s, "amin", input)).integer;
    int64_t most = td_read_back(s, td_do(s, "amax", input)).integer;
    TD_REQUIRE(s, least >= 0, "input has the negative number %" PRId64, least);
    if (!weights)
        weights = td_constant(s, td_int(1), input, TD_NONE);
    else if (weights->dtype != TD_FLOAT32)
        weights = td_cast(s, weights, TD_FLOAT64);
    return sum_into(s, TD_MAX(bins, TD_MIN(most, INT64_MAX - 1) + 1), input, weights);
}

static td_tensor *histc(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    int64_t bins = app->args[1].integer;
    double low = app->args[2].real, high = app->args[3].real;
    TD_REQUIRE(s, bins > 0, "bins %" PRId64 " is not positive", bins);
    TD_REQUIRE(s, input->dtype != TD_BOOL, "it takes numeric tensors, not bool");
    td_dtype dtype = td_dtype_is_floating(input->dtype) ? input->dtype : TD_FLOAT64;
    td_tensor *x = td_cast(s, td_do(s, "flatten", input), td_compute_dtype(dtype));
    if (low == high && x->count > 0) {
        low = td_read_back(s, td_do(s, "amin", x)).real;
        high = td_read_back(s, td_do(s, "amax", x)).real;
    }
    if (low == high) {
        low--;
        high++;
    }
    TD_REQUIRE(s, isfinite(low) && isfinite(high) && low < high,
               "the range from %g to %g is not finite and rising", low, high);
    /* The edges and the arithmetic are rounded as PyTorch's, which decides the bin of a value on
     * an edge. */
    td_tensor *first = td_constant(s, td_float(low), x, TD_NONE);
    td_tensor *last = td_constant(s, td_float(high), x, TD_NONE);
    td_tensor *inside = td_do(s, "logical_and", td_do(s, "ge", x, first), td_do(s, "le", x, last));
    td_tensor *places = td_div(s, td_mul(s, td_sub(s, x, first), bins), td_sub(s, last, first));
    td_tensor *index =
        td_cast(s, td_do(s, "clamp", td_do(s, "nan_to_num", places), 0, bins), TD_INT64);
    index = td_do(s, "minimum", index, bins - 1);
    return td_cast(s, sum_into(s, bins, index, td_cast(s, inside, TD_INT64)), input->dtype);
}

static int64_t search_work(const td_application *app)
{
    return td_product(TD_INTS(128, td_work_inputs(app)));
}

#define SEARCH(rule) .compose = (rule), .constant = true, .work = search_work

static const td_op ops[] = {
    {.name = "searchsorted",
     .schema = "(Tensor sorted_sequence, Tensor|Scalar input, *, bool out_int32=False, "
               "bool right=False, str? side=None, LongTensor? sorter=None) -> Tensor",
     .summary = "Where each value belongs along the last dimension of a sorted tensor: before its "
                "equals, or with right after them.",
     SEARCH(searchsorted),
     .samples = "[-1.0,0,0,1] f[2,3]; i1[2,5] f[2,3] side=right; [3,1,2] 2 sorter=[1,2,0];"
                "f[0] f[2] out_int32=true"},
    {.name = "bucketize",
     .schema = "(Tensor|Scalar input, Tensor boundaries, *, bool out_int32=False, "
               "bool right=False) -> Tensor",
     .summary = "The same as searchsorted(boundaries, input), for a vector of boundaries.",
     SEARCH(bucketize),
     .samples = "f[2,3] [-1.0,0,1]; i4[5] [1,2] right=true; f[0] [1]"},
    {.name = "isin",
     .schema = "(Tensor|Scalar elements, Tensor|Scalar test_elements, *, bool assume_unique=False, "
               "bool invert=False) -> Tensor",
     .summary = "Whether each element is among the test elements.",
     SEARCH(isin),
     .samples = "i9[2,5] i9[2,2]; f[3] f[0] invert=true; 2 i3[4]; i3[4] 1"},
    {.name = "bincount",
     .schema = "(LongTensor input, Tensor? weights=None, int minlength=0) -> Tensor",
     .summary = "How often each integer from 0 up occurs, or the sum of its weights.",
     .compose = bincount,
     .constant = true,
     .samples = "i5[9]; i3[5] f[5] 6; i2[0] minlength=2"},
    {.name = "histc",
     .schema = "(Tensor input, int bins=100, Scalar min=0, Scalar max=0) -> Tensor",
     .summary = "How many elements fall into each of equal bins from min to max. If those are "
                "equal, the input's own are taken.",
     .compose = histc,
     .constant = true,
     .samples = "f[3,7] 4 -1 1; f[9] 2; f[] 3; f[0] 2"},
};

TD_OP_TABLE(searching, "Sorting", ops);
