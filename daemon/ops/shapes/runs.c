/* Ops that make or find runs of equal elements. */
#include "daemon/ops/shapes/indices.h"

/* For runs of those lengths, the number of the run that each element is in. */
static td_tensor *run_numbers(td_scope *s, td_tensor *lengths)
{
    TD_REQUIRE(s, lengths->rank == 1, "repeats %s is not a vector", TD_SHAPE(lengths));
    lengths = td_as_index(s, lengths);
    if (lengths->count == 0)
        return lengths;
    int64_t least = td_read_back(s, td_do(s, "amin", lengths)).integer;
    int64_t most = td_read_back(s, td_do(s, "amax", lengths)).integer;
    TD_REQUIRE(s, least >= 0, "repeats has the negative number %" PRId64, least);
    if (td_product(TD_INTS(most, lengths->count)) == INT64_MAX)
        return td_scope_fail(s, TD_LIMIT, "repeats has %" PRId64 ", which is too many", most);
    td_tensor *ends = td_do(s, "cumsum", lengths, 0);
    int64_t total = td_read_back(s, td_do(s, "select", ends, 0, -1)).integer;
    td_tensor *ended = td_do(s, "bincount", ends);
    return td_do(s, "cumsum", td_do(s, "narrow", ended, 0, 0, total), 0);
}

static td_tensor *repeat_each(td_scope *s, td_tensor *x, int dim, int64_t repeats)
{
    TD_REQUIRE(s, repeats >= 0, "repeats %" PRId64 " is negative", repeats);
    td_shape shape = td_shape_with(x, dim, td_product(TD_INTS(x->shape[dim], repeats)));
    if (!td_check_shape(s, x->dtype, &shape) || td_product(td_sizes(&shape)) == 0)
        return td_nothing_of(s, x, td_sizes(&shape));
    int64_t slices = td_product(td_ints((size_t)dim + 1, x->shape));
    x = td_do(s, "expand", td_do(s, "reshape", x, slices, 1, -1), -1, repeats, -1);
    return td_do(s, "reshape", x, td_sizes(&shape));
}

static td_tensor *of_output_size(td_scope *s, td_tensor *result, int dim, const td_arg *size)
{
    TD_REQUIRE(s, size->kind == TD_ARG_NONE || size->integer == result->shape[dim],
               "output_size is %" PRId64 ", but the repeats add up to %" PRId64, size->integer,
               result->shape[dim]);
    return result;
}

static td_tensor *repeat_interleave(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    td_tensor *x = args[2].kind == TD_ARG_NONE ? td_do(s, "flatten", args[0]) : args[0].tensor;
    TD_REQUIRE(s, x->rank > 0, "a 0-d tensor has no dim to repeat along");
    int dim = td_dim(s, args[2].integer, x->rank);
    if (args[1].kind == TD_ARG_INT)
        return of_output_size(s, repeat_each(s, x, dim, args[1].integer), dim, &args[3]);
    td_tensor *repeats = td_as_index(s, args[1].tensor);
    TD_REQUIRE(s, repeats->rank <= 1 && (repeats->count == 1 || repeats->count == x->shape[dim]),
               "repeats %s must have 1 or %" PRId64 " numbers, the size of dim %d",
               TD_SHAPE(repeats), x->shape[dim], dim);
    td_tensor *result = repeats->count == 1
                            ? repeat_each(s, x, dim, td_read_back(s, repeats).integer)
                            : td_do(s, "index_select", x, dim, run_numbers(s, repeats));
    return of_output_size(s, result, dim, &args[3]);
}

static td_tensor *repeat_positions(td_scope *s, td_application *app)
{
    td_tensor *repeats = app->args[0].tensor;
    td_dtype dtype = repeats->dtype == TD_INT32 ? TD_INT32 : TD_INT64;
    return of_output_size(s, td_cast(s, run_numbers(s, repeats), dtype), 0, &app->args[1]);
}

static int64_t repeat_each_work(const td_application *app)
{
    return td_product(TD_INTS(td_work_inputs(app), TD_MAX(app->args[1].integer, 1)));
}

/* Each row of the triangle is a run. The op's data says whether it is the lower one. */
static td_tensor *triangle_indices(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    int64_t height = args[0].integer, width = args[1].integer;
    bool lower = *(const bool *)app->op->data;
    td_dtype dtype = td_dtype_or(&args[3], TD_INT64);
    TD_REQUIRE(s, td_product(TD_INTS(height, width)) < INT64_MAX,
               "no matrix has %" PRId64 " rows and %" PRId64 " columns", height, width);
    TD_REQUIRE(s, dtype == TD_INT64 || dtype == TD_INT32, "dtype must be int64 or int32, not %s",
               td_dtype_name(dtype));
    td_arg last = td_int(TD_MAX(height, width) - 1);
    td_check_fits(s, "the index", &last, dtype);
    int64_t offset = TD_MIN(TD_MAX(args[2].integer, -height), width - lower) + lower;
    td_tensor *edges =
        td_do(s, "clamp", td_add(s, td_iota(s, 0, height, app->device), offset), 0, width);
    td_tensor *lengths = lower ? edges : td_sub(s, width, edges);
    td_tensor *rows = run_numbers(s, lengths);
    /* Where a row's run ends, so do its columns. */
    td_tensor *ends = td_do(s, "cumsum", lengths, 0);
    td_tensor *shifts = lower ? td_sub(s, edges, ends) : td_sub(s, width, ends);
    td_tensor *columns = td_add(s, td_iota(s, 0, rows->count, app->device),
                                td_do(s, "index_select", shifts, 0, rows));
    return td_cast(s, td_do(s, "stack", TD_TENSORS(rows, columns)), dtype);
}

/* Whether each slice along `dim` differs from the one before it. The first does. */
static td_tensor *run_starts(td_scope *s, td_tensor *x, int dim)
{
    int64_t size = x->shape[dim];
    td_tensor *first = td_filled(s, td_bool(true), TD_BOOL, 1, (int64_t[]){size > 0}, x->device);
    if (size <= 1)
        return first;
    x = td_do(s, "movedim", x, dim, 0);
    td_tensor *differs = td_do(s, "ne", td_do(s, "slice", x, 0, 1), td_do(s, "slice", x, 0, 0, -1));
    if (x->rank > 1)
        differs = td_do(s, "any", td_do(s, "flatten", differs, 1), 1);
    return td_do(s, "cat", TD_TENSORS(first, differs));
}

static td_tensor *unique_consecutive(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    bool flat = args[3].kind == TD_ARG_NONE;
    td_tensor *x = flat ? td_do(s, "flatten", args[0]) : args[0].tensor;
    TD_REQUIRE(s, x->rank > 0, "a 0-d tensor has no dim to compare along");
    int dim = td_dim(s, args[3].integer, x->rank);
    td_tensor *starts = run_starts(s, x, dim);
    td_tensor *firsts = td_do(s, "flatten", td_do(s, "nonzero", starts));
    td_yield(s, app, td_do(s, "index_select", x, dim, firsts));
    td_tensor *runs = td_sub(s, td_do(s, "cumsum", starts, 0), 1);
    if (args[1].integer)
        td_yield(s, app, flat ? td_do(s, "reshape", runs, td_shape_of(args[0].tensor)) : runs);
    if (args[2].integer)
        td_yield(s, app, td_do(s, "bincount", runs));
    return NULL;
}

static const bool lower = true, upper = false;

#define OUTPUT_SIZE "*, int? output_size=None) -> Tensor"
#define TRIANGLE_INDICES                                                         \
    .schema = "(int row, int col, int offset=0, *, " TD_PLACEMENT ") -> Tensor", \
    .compose = triangle_indices, .constant = true,                               \
    .samples = "3 4; 4 2 -1 dtype=int32; 2 3 7; 0 2"

static const td_op ops[] = {
    {.name = "repeat_interleave",
     .schema = "(Tensor input, int repeats, int? dim=None, " OUTPUT_SIZE,
     .summary = "Repeats each slice along dim, or each element, where it stands. Given only "
                "repeats, it repeats their positions.",
     .compose = repeat_interleave,
     .work = repeat_each_work,
     .samples = "f[2,3] 2; f[2,3,2] 3 1; f[] 2; f[2,2] 0 -1"},
    {.name = "repeat_interleave",
     .schema = "(Tensor input, LongTensor repeats, int? dim=None, " OUTPUT_SIZE,
     .compose = repeat_interleave,
     .samples = "f[3,2] [2,0,1] 0 output_size=3; f[2,2] i3[4]; f[2] [2]; f[0] i2[0]"},
    {.name = "repeat_interleave",
     .schema = "(LongTensor repeats, " OUTPUT_SIZE,
     .compose = repeat_positions,
     .samples = "i3[5]"},
    {.name = "tril_indices",
     .summary = "The rows and the columns of what tril keeps of a matrix, in row-major order.",
     TRIANGLE_INDICES,
     .data = &lower},
    {.name = "triu_indices",
     .summary = "The rows and the columns of what triu keeps of a matrix, in row-major order.",
     TRIANGLE_INDICES,
     .data = &upper},
    {.name = "unique_consecutive",
     .schema = "(Tensor input, bool return_inverse=False, bool return_counts=False, "
               "int? dim=None) -> Tensor[]",
     .summary = "One of each run of equal elements or slices. If asked, also the run that each is "
                "in, and the runs' lengths.",
     .compose = unique_consecutive,
     .constant = true,
     .work = td_work_inputs,
     .samples = "i2[3,4] true true; i2[2,7] true true 1; f[]; f[0] true true"},
};

TD_OP_TABLE(runs, "Indexing", ops);
