/* Ops that make a tensor from numbers. */
#include <math.h>

#include "daemon/ops/shapes/generate.h"
#include "daemon/ops/shapes/shapes.h"

/* The fill value is the op's data, or else the second argument. The placement comes last. */
static td_tensor *fill(td_scope *s, const td_application *app, td_arg sizes, td_dtype fallback)
{
    const td_arg *placement = &app->args[app->arg_count - 2];
    td_arg value = app->op->data ? td_int(*(const int *)app->op->data) : app->args[1];
    td_dtype dtype = td_dtype_or(&placement[0], fallback);
    td_shape shape = td_shape_from(s, sizes);
    td_check_fits(s, "fill_value", &value, dtype);
    return td_filled(s, value, dtype, shape.rank, shape.sizes,
                     td_device_or(&placement[1], app->device));
}

static td_tensor *zeros_or_ones(td_scope *s, td_application *app)
{
    return fill(s, app, app->args[0], TD_FLOAT32);
}

static td_tensor *full(td_scope *s, td_application *app)
{
    td_arg_kind kind = app->args[1].kind;
    td_dtype whole = kind == TD_ARG_BOOL ? TD_BOOL : TD_INT64;
    return fill(s, app, app->args[0], kind == TD_ARG_FLOAT ? TD_FLOAT32 : whole);
}

static td_tensor *fill_like(td_scope *s, td_application *app)
{
    const td_tensor *input = app->args[0].tensor;
    return fill(s, app, td_shape_of(input), input->dtype);
}

static td_tensor *eye(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    int64_t shape[] = {args[0].integer, args[args[1].kind == TD_ARG_NONE ? 0 : 1].integer};
    td_tensor *result =
        td_filled(s, td_int(0), td_dtype_or(&args[2], TD_FLOAT32), 2, shape, app->device);
    td_copy_into(s, td_do(s, "diagonal", result), td_constant(s, td_int(1), result, TD_NONE));
    return result;
}

/* The arguments of `sequence`. The elements from `turn` on are counted back from `end`. */
enum {
    COUNT,
    START,
    STEP,
    TURN,
    END,
    DTYPE
};

static td_tensor *sequence(td_scope *s, td_application *app)
{
    return td_new(s, app->args[DTYPE].dtype, 1, &app->args[COUNT].integer, app->device);
}

static td_sequence sequence_of(const td_arg *args)
{
    bool whole = args[STEP].kind != TD_ARG_FLOAT;
    return (td_sequence){whole,
                         args[COUNT].integer,
                         args[TURN].integer,
                         td_generated_of(&args[START], whole),
                         td_generated_of(&args[STEP], whole),
                         td_generated_of(&args[END], false)};
}

static void count_off(const td_arg *args, int64_t first, int64_t count, td_generated *values)
{
    const td_sequence q = sequence_of(args);
    for (int64_t i = 0; i < count; i++)
        values[i] = td_sequence_at(&q, first + i);
}

static void cpu_sequence(td_scope *s, td_application *app)
{
    td_cpu_generate(s, app, count_off, sequence_of(app->args).whole ? TD_INT64 : TD_FLOAT64);
}

static void cuda_sequence(td_scope *s, td_application *app)
{
    td_sequence q = sequence_of(app->args);
    td_cuda_sequence(s, &q, app->results[0]);
}

typedef struct range {
    td_arg start, end, step;
    bool whole; /* none of them is a float */
} range;

static range range_of(const td_application *app)
{
    const td_arg *args = app->args;
    range r = app->arg_count == 3 ? (range){td_int(0), args[0], td_int(1)}
                                  : (range){args[0], args[1], args[2]};
    r.whole =
        r.start.kind != TD_ARG_FLOAT && r.end.kind != TD_ARG_FLOAT && r.step.kind != TD_ARG_FLOAT;
    return r;
}

/* The number of elements, at most INT64_MAX; or -1 if the steps never reach the end. */
static int64_t range_count(const range *r)
{
    if (r->whole) {
        __int128 span = (__int128)r->end.integer - r->start.integer, step = r->step.integer;
        if (step == 0 || span * step < 0)
            return -1;
        __int128 count = (span + step - (step > 0 ? 1 : -1)) / step;
        return (int64_t)TD_MIN(count, INT64_MAX);
    }
    double start = r->start.real, end = r->end.real, step = r->step.real;
    if (!isfinite(start) || !isfinite(end) ||
        !((step > 0 && end >= start) || (step < 0 && end <= start)))
        return -1;
    double count = ceil((end - start) / step);
    return count < 0x1p63 ? (int64_t)count : INT64_MAX;
}

static int64_t arange_work(const td_application *app)
{
    range r = range_of(app);
    int64_t count = TD_MAX(range_count(&r), 0);
    /* Without its fraction, a step can be half as long. */
    return r.whole ? count : 2 * TD_MIN(count, INT64_MAX / 2);
}

/* Drops the fraction, as PyTorch does with the bounds of a sequence of integers. */
static td_arg truncated(td_scope *s, const char *what, td_arg number, td_dtype dtype)
{
    if (!td_check_fits(s, what, &number, dtype))
        return td_int(0);
    if (number.kind != TD_ARG_FLOAT)
        return td_int(number.integer);
    return td_int(number.real < 0x1p63 ? (int64_t)number.real : INT64_MAX);
}

static td_tensor *arange(td_scope *s, td_application *app)
{
    range r = range_of(app);
    td_dtype dtype = td_dtype_or(&app->args[app->arg_count - 2], r.whole ? TD_INT64 : TD_FLOAT32);
    TD_REQUIRE(s, dtype != TD_BOOL, "cannot count in bool");
    int64_t count = range_count(&r);
    TD_REQUIRE(s, count >= 0, "cannot go from %.15g to %.15g in steps of %.15g", r.start.real,
               r.end.real, r.step.real);
    /* For int64 alone, PyTorch drops the fractions before it counts. */
    if (dtype == TD_INT64 && !r.whole) {
        td_arg start = truncated(s, "start", r.start, dtype),
               end = truncated(s, "end", r.end, dtype);
        td_arg stride = truncated(s, "step", r.step, dtype);
        TD_REQUIRE(s, stride.integer != 0, "step %.15g is 0 in int64", r.step.real);
        count = range_count(&(range){start, end, stride, .whole = true});
    }
    bool real = td_dtype_is_floating(dtype);
    td_arg start = real ? td_float(r.start.real) : truncated(s, "start", r.start, TD_INT64);
    td_arg stride = real ? td_float(r.step.real) : truncated(s, "step", r.step, TD_INT64);
    return td_do(s, "sequence", count, start, stride, count, 0, td_dtype_arg(dtype), app->device);
}

static int64_t linspace_work(const td_application *app)
{
    return TD_MAX(app->args[2].integer, 0);
}

static td_tensor *linspace(td_scope *s, td_application *app)
{
    td_arg start = app->args[0], end = app->args[1];
    int64_t count = app->args[2].integer;
    td_dtype dtype = td_dtype_or(&app->args[3], TD_FLOAT32);
    TD_REQUIRE(s, count >= 0, "steps %" PRId64 " is negative", count);
    TD_REQUIRE(s, dtype != TD_BOOL, "cannot count in bool");
    if (td_dtype_is_floating(dtype)) {
        td_check_fits(s, "start", &start, dtype);
        td_check_fits(s, "end", &end, dtype);
    } else {
        start = truncated(s, "start", start, dtype);
        end = truncated(s, "end", end, dtype);
    }
    /* Counting the second half backwards makes both ends exact. */
    double stride = count > 1 ? (end.real - start.real) / (double)(count - 1) : 0;
    return td_do(s, "sequence", count, start.real, stride, TD_MAX(count / 2, 1), end.real,
                 td_dtype_arg(dtype), app->device);
}

static const int zero = 0, one = 1;

static const td_op ops[] = {
    {.name = "zeros",
     .schema = "(int... size, *, " TD_PLACEMENT ") -> Tensor",
     .summary = "A tensor of zeros.",
     .compose = zeros_or_ones,
     .constant = true,
     .data = &zero,
     .work = td_work_sizes,
     .samples = "2 3; [] dtype=int8; [0,2]"},
    {.name = "ones",
     .schema = "(int... size, *, " TD_PLACEMENT ") -> Tensor",
     .summary = "A tensor of ones.",
     .compose = zeros_or_ones,
     .constant = true,
     .data = &one,
     .work = td_work_sizes,
     .samples = "2 3; [4] dtype=bool"},
    {.name = "full",
     .schema = "(int[] size, Scalar fill_value, *, " TD_PLACEMENT ") -> Tensor",
     .summary = "A tensor with one value everywhere.",
     .compose = full,
     .constant = true,
     .work = td_work_sizes,
     .samples = "[2,3] 1.5; [] 7; [2] true"},
    {.name = "zeros_like",
     .schema = "(Tensor input, *, " TD_PLACEMENT ") -> Tensor",
     .summary = "Zeros, with the input's shape, dtype and device.",
     .compose = fill_like,
     .constant = true,
     .data = &zero,
     .work = td_work_inputs,
     .samples = "f[2,3]; f[] dtype=int32"},
    {.name = "ones_like",
     .schema = "(Tensor input, *, " TD_PLACEMENT ") -> Tensor",
     .summary = "Ones, with the input's shape, dtype and device.",
     .compose = fill_like,
     .constant = true,
     .data = &one,
     .work = td_work_inputs,
     .samples = "f[2,3]; f[0,2]"},
    {.name = "full_like",
     .schema = "(Tensor input, Scalar fill_value, *, " TD_PLACEMENT ") -> Tensor",
     .summary = "One value everywhere, with the input's shape, dtype and device.",
     .compose = fill_like,
     .constant = true,
     .work = td_work_inputs,
     .samples = "f[2,3] 3"},
    {.name = "eye",
     .schema = "(int n, int? m=None, *, " TD_PLACEMENT ") -> Tensor",
     .summary = "A matrix with ones on its diagonal and zeros elsewhere.",
     .infer = eye,
     .samples = "3; 2 4 dtype=int64; 0"},
    {.name = "arange",
     .schema = "(Scalar end, *, " TD_PLACEMENT ") -> Tensor",
     .summary = "The numbers from start up to end, which is left out, in equal steps.",
     .compose = arange,
     .constant = true,
     .work = arange_work,
     .samples = "5; 0"},
    {.name = "arange",
     .schema = "(Scalar start, Scalar end, Scalar step=1, *, " TD_PLACEMENT ") -> Tensor",
     .compose = arange,
     .constant = true,
     .work = arange_work,
     .samples = "1 2 0.25; 5 -5 -3"},
    {.name = "linspace",
     .schema = "(Scalar start, Scalar end, int steps, *, " TD_PLACEMENT ") -> Tensor",
     .summary = "Evenly spaced numbers from start to end, both included.",
     .compose = linspace,
     .constant = true,
     .work = linspace_work,
     .samples = "0 1 5; 3 -3 1; 0 10 4 dtype=int32"},
    {.name = "sequence",
     .schema = "(int count, Scalar start, Scalar step, int turn, float end, dtype dtype, "
               "Device device) -> Tensor",
     .infer = sequence,
     .kernel = {[TD_CPU] = cpu_sequence, [TD_CUDA] = cuda_sequence}},
};

TD_OP_TABLE(creation, "Creation", ops);
