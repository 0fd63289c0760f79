/* Random ops. All are compositions over `draw`. */
#include <errno.h>
#include <sys/random.h>

#include "daemon/ops/shapes/generate.h"
#include "daemon/ops/shapes/noise.h"
#include "daemon/ops/shapes/philox.h"
#include "daemon/ops/shapes/shapes.h"

/* The arguments of `draw`; see td_draw. */
enum {
    SIZE,
    DISTRIBUTION,
    SEED,
    LOW,
    HIGH,
    DTYPE
};

static bool gives_integers(const td_arg *args)
{
    return args[DISTRIBUTION].integer == TD_INTEGERS || args[DISTRIBUTION].integer == TD_SHUFFLE;
}

static td_draw draw_of(const td_arg *args)
{
    td_draw d = {gives_integers(args), args[DISTRIBUTION].integer, args[SEED].integer,
                 td_traits(args[DTYPE].dtype)->digits};
    d.low = td_generated_of(&args[LOW], d.whole);
    d.high = td_generated_of(&args[HIGH], d.whole);
    return d;
}

static void generate(const td_arg *args, int64_t first, int64_t count, td_generated *values)
{
    const td_draw d = draw_of(args);
    if (d.distribution == TD_KEEP_OR_DROP) {
        (*TD_SIMD_PICK(td_noise))(&d, first / 2, (count + 1) / 2, values);
        return;
    }
    for (int64_t i = 0; i < count; i += 2)
        td_draw_pair(&d, (first + i) / 2, &values[i]);
}

static void cuda_draw(td_scope *s, td_application *app)
{
    td_draw d = draw_of(app->args);
    td_cuda_draw(s, &d, app->results[0]);
}

static void cpu_draw(td_scope *s, td_application *app)
{
    td_cpu_generate(s, app, generate, gives_integers(app->args) ? TD_INT64 : TD_FLOAT64);
}

static td_tensor *infer_draw(td_scope *s, td_application *app)
{
    td_shape shape = td_shape_from(s, app->args[SIZE]);
    return td_new(s, app->args[DTYPE].dtype, shape.rank, shape.sizes, app->device);
}

typedef struct request {
    td_arg sizes, seed;
    td_dtype dtype;
    td_device device;
} request;

static td_tensor *draw(td_scope *s, request r, td_distribution distribution, td_arg low,
                       td_arg high)
{
    int64_t seed = r.seed.integer;
    if (r.seed.kind == TD_ARG_NONE && getentropy(&seed, sizeof seed) != 0)
        return td_scope_fail(s, TD_FAILED, "the system gives no entropy (errno %d)", errno);
    return td_do(s, "draw", r.sizes, (int)distribution, seed, low, high, td_dtype_arg(r.dtype),
                 r.device);
}

/* For a schema that ends with OPTIONS. `shape` is a list of sizes or a tensor to be like. */
#define OPTIONS "*, int? seed=None, " TD_PLACEMENT ") -> Tensor"
static request request_of(const td_application *app, td_arg shape, td_dtype fallback)
{
    const td_arg *options = &app->args[app->arg_count - 3];
    bool like = shape.kind == TD_ARG_TENSOR;
    return (request){like ? td_shape_of(shape.tensor) : shape, options[0],
                     td_dtype_or(&options[1], like ? shape.tensor->dtype : fallback),
                     td_device_or(&options[2], app->device)};
}

static td_tensor *reals(td_scope *s, td_application *app)
{
    request r = request_of(app, app->args[0], TD_FLOAT32);
    td_check_floating(s, "dtype", r.dtype);
    return draw(s, r, *(const td_distribution *)app->op->data, td_int(0), td_int(1));
}

/* Whether the dtype has every integer from `least` to `most`. */
static bool check_holds(td_scope *s, td_dtype dtype, int64_t least, int64_t most)
{
    const td_dtype_traits *traits = td_traits(dtype);
    bool real = td_dtype_is_floating(dtype);
    int64_t top = real ? (int64_t)1 << traits->digits : INT64_MAX >> (63 - traits->digits);
    int64_t bottom = real || traits->kind == TD_KIND_SIGNED ? -top - !real : 0;
    return TD_CHECK(s, least >= bottom && most <= top,
                    "%s cannot hold all integers from %" PRId64 " to %" PRId64,
                    td_dtype_name(dtype), least, most);
}

/* `bounds` is high alone, or low and high. */
static td_tensor *integers(td_scope *s, const td_application *app, td_arg shape,
                           const td_arg *bounds)
{
    request r = request_of(app, shape, TD_INT64);
    bool both = app->arg_count == 6;
    int64_t low = both ? bounds[0].integer : 0, high = bounds[both].integer;
    TD_REQUIRE(s, low < high, "low %" PRId64 " is not below high %" PRId64, low, high);
    check_holds(s, r.dtype, low, high - 1);
    return draw(s, r, TD_INTEGERS, td_int(low), td_int(high));
}

static td_tensor *randint(td_scope *s, td_application *app)
{
    return integers(s, app, app->args[app->arg_count - 4], &app->args[0]);
}

static td_tensor *randint_like(td_scope *s, td_application *app)
{
    return integers(s, app, app->args[0], &app->args[1]);
}

static td_tensor *randperm(td_scope *s, td_application *app)
{
    int64_t n = app->args[0].integer;
    TD_REQUIRE(s, n >= 0, "n %" PRId64 " is negative", n);
    request r = request_of(app, td_ints(1, &n), TD_INT64);
    td_dtype dtype = r.dtype;
    check_holds(s, dtype, 0, TD_MAX(n - 1, 0));
    r.dtype = TD_INT64;
    td_tensor *keys = draw(s, r, TD_SHUFFLE, td_int(0), td_int(INT64_MAX));
    return td_cast(s, td_do(s, "argsort", keys), dtype);
}

/* In float64 and with 1 as each row's largest, so that no sum or quotient leaves the range. */
static td_tensor *scaled_weights(td_scope *s, td_tensor *input)
{
    td_tensor *weights = td_cast(s, td_detach(s, input), TD_FLOAT64);
    if (input->count == 0)
        return weights;
    td_tensor *peaks = td_do(s, "amax", weights, -1, td_bool(true));
    double least = td_read_back(s, td_do(s, "amin", weights)).real;
    double most = td_read_back(s, td_do(s, "amax", peaks)).real;
    TD_REQUIRE(s, least >= 0 && most < INFINITY, "weights must be finite and at least 0, not %g",
               least < 0 ? least : most);
    double lowest_peak = td_read_back(s, td_do(s, "amin", peaks)).real;
    TD_REQUIRE(s, lowest_peak > 0, "the weights of row %" PRId64 " are all 0",
               td_read_back(s, td_do(s, "argmin", peaks)).integer);
    return td_div(s, weights, peaks);
}

static td_tensor *multinomial(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    int64_t wanted = app->args[1].integer;
    bool replacement = app->args[2].integer;
    td_check_floating(s, "input", input->dtype);
    TD_REQUIRE(s, input->rank == 1 || input->rank == 2, "input of shape %s is no vector or matrix",
               TD_SHAPE(input));
    int64_t count = input->shape[input->rank - 1];
    TD_REQUIRE(s, wanted > 0, "num_samples %" PRId64 " is not positive", wanted);
    TD_REQUIRE(s, count >= (replacement ? 1 : wanted),
               "cannot draw %" PRId64 " of %" PRId64 " categories%s", wanted, count,
               replacement ? "" : " without replacement");

    td_tensor *weights = scaled_weights(s, input);
    td_shape shape = td_shape_with(input, input->rank - 1, replacement ? wanted : count);
    request r = {td_sizes(&shape), app->args[3], TD_FLOAT64, input->device};
    td_tensor *fractions = draw(s, r, TD_CHOICE, td_int(0), td_int(1));
    if (replacement) {
        td_tensor *totals = td_do(s, "cumsum", weights, -1);
        td_tensor *total = td_do(s, "narrow", totals, -1, count - 1, 1);
        return td_do(s, "searchsorted", totals, td_mul(s, fractions, total),
                     TD_KEY("right", td_bool(true)));
    }
    /* Of exponential waiting times with these rates, each is the shortest as often as its weight
     * says. */
    td_tensor *speeds = td_div(s, weights, td_do(s, "neg", td_do(s, "log", fractions)));
    return td_do(s, "order", speeds, wanted, td_bool(true));
}

static td_tensor *bernoulli(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor, *chances = input;
    if (app->arg_count == 3)
        chances = td_number(s, app->args[1]);
    td_check_floating(s, "input", chances->dtype);
    if (chances->count > 0) {
        double least = td_read_back(s, td_do(s, "amin", chances)).real;
        double most = td_read_back(s, td_do(s, "amax", chances)).real;
        TD_REQUIRE(s, least >= 0 && most <= 1, "the chance %g is not between 0 and 1",
                   least < 0 ? least : most);
    }
    request r = {td_shape_of(input), app->args[app->arg_count - 1], TD_FLOAT64, input->device};
    td_tensor *fractions = draw(s, r, TD_UNIFORM, td_int(0), td_int(1));
    return td_cast(s, td_do(s, "lt", fractions, chances), input->dtype);
}

static td_tensor *dropout(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    double p = app->args[1].real;
    TD_REQUIRE(s, p >= 0 && p <= 1, "p %g is not between 0 and 1", p);
    if (!app->args[2].integer || p == 0 || input->count == 0)
        return input;
    if (p == 1)
        return td_mul(s, input, td_constant(s, td_int(0), input, TD_NONE));
    td_check_floating(s, "input", input->dtype);
    /* Half types would round the scale, and could overflow on it. */
    request r = {td_shape_of(input), app->args[4], td_compute_dtype(input->dtype), input->device};
    td_tensor *noise = draw(s, r, TD_KEEP_OR_DROP, td_float(p), td_float(1 / (1 - p)));
    return td_cast(s, td_mul(s, input, noise), input->dtype);
}

/* An element costs some ten times as much as an addition. */
static int64_t drawing_work(const td_application *app)
{
    bool like = app->args[0].kind == TD_ARG_TENSOR;
    return td_product(TD_INTS(16, like ? td_work_inputs(app) : td_work_sizes(app)));
}

static const td_distribution uniform = TD_UNIFORM, normal = TD_NORMAL;

#define RANDOM(rule) .compose = (rule), .constant = true, .random = true

static const td_op ops[] = {
    {.name = "rand",
     .schema = "(int... size, " OPTIONS,
     .summary = "Uniform random numbers from 0 up to 1.",
     RANDOM(reals),
     .data = &uniform,
     .work = drawing_work,
     .samples = "2 3 seed=1; [] seed=2 dtype=bfloat16"},
    {.name = "rand_like",
     .schema = "(Tensor input, " OPTIONS,
     .summary = "As rand, with the input's shape, dtype and device.",
     RANDOM(reals),
     .data = &uniform,
     .work = drawing_work,
     .samples = "f[2,3] seed=1"},
    {.name = "randn",
     .schema = "(int... size, " OPTIONS,
     .summary = "Normal random numbers with mean 0 and variance 1.",
     RANDOM(reals),
     .data = &normal,
     .work = drawing_work,
     .samples = "3 3 seed=1; [0] seed=1"},
    {.name = "randn_like",
     .schema = "(Tensor input, " OPTIONS,
     .summary = "As randn, with the input's shape, dtype and device.",
     RANDOM(reals),
     .data = &normal,
     .work = drawing_work,
     .samples = "f[2,3] seed=1"},
    {.name = "randint",
     .schema = "(int high, int[] size, " OPTIONS,
     .summary = "Uniform random integers from low, or 0, up to high, which is left out.",
     RANDOM(randint),
     .samples = "10 [2,3] seed=1"},
    {.name = "randint",
     .schema = "(int low, int high, int[] size, " OPTIONS,
     RANDOM(randint),
     .samples = "-5 5 [7] seed=1 dtype=int8"},
    {.name = "randint_like",
     .schema = "(Tensor input, int high, " OPTIONS,
     .summary = "As randint, with the input's shape, dtype and device.",
     RANDOM(randint_like),
     .work = drawing_work,
     .samples = "f[2,3] 2 seed=1"},
    {.name = "randint_like",
     .schema = "(Tensor input, int low, int high, " OPTIONS,
     RANDOM(randint_like),
     .work = drawing_work,
     .samples = "f[2,3] 3 9 seed=1"},
    {.name = "randperm",
     .schema = "(int n, " OPTIONS,
     .summary = "The integers from 0 up to n, in random order.",
     RANDOM(randperm),
     .samples = "7 seed=1; 0 seed=1"},
    {.name = "multinomial",
     .schema = "(Tensor input, int num_samples, bool replacement=False, *, int? seed=None) -> "
               "Tensor",
     .summary = "Draws positions from each row, with chances in proportion to its weights.",
     RANDOM(multinomial),
     .samples = "p[5] 3 seed=1; p[2,3] 6 true seed=1"},
    {.name = "bernoulli",
     .schema = "(Tensor input, *, int? seed=None) -> Tensor",
     .summary = "For each element 1 or 0. The chance of 1 is the element, or else p.",
     RANDOM(bernoulli),
     .work = drawing_work,
     .samples = "u[2,3] seed=1; u[0] seed=1"},
    {.name = "bernoulli",
     .schema = "(Tensor input, float p, *, int? seed=None) -> Tensor",
     RANDOM(bernoulli),
     .work = drawing_work,
     .samples = "f[2,3] 0.3 seed=1"},
    {.name = "dropout",
     .schema = "(Tensor input, float p=0.5, bool training=True, bool inplace=False, *, "
               "int? seed=None) -> Tensor",
     .summary = "Zeroes each element with chance p, and divides the others by 1 - p.",
     .compose = dropout,
     .work = drawing_work,
     .samples = "f[3,4] seed=1; f[5] 0.2 false; f[2] 1"},
    {.name = "draw",
     .schema = "(int[] size, int distribution, int seed, Scalar low, Scalar high, dtype dtype, "
               "Device device) -> Tensor",
     .infer = infer_draw,
     .kernel = {[TD_CPU] = cpu_draw, [TD_CUDA] = cuda_draw}},
};

TD_OP_TABLE(random, "Random", ops);
