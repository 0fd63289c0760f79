/* Resizing. Every mode is separable: it resizes one dimension at a time, and makes each new place
 * from a few old ones, its taps, by a table of positions and weights. */
#include <inttypes.h>
#include <math.h>

#include "daemon/ops/layers/layers.h"

#define MODES "nearest|nearest-exact|area|linear|bilinear|trilinear|bicubic"

typedef enum resize_mode {
    NEAREST,
    NEAREST_EXACT,
    AREA,
    LINEAR,
    BILINEAR,
    TRILINEAR,
    BICUBIC,
} resize_mode;

enum {
    FEW_TAPS = 5,        /* so many are applied one by one */
    SMALL_SIDES = 128,   /* a height and a width together */
    TAPS_PER_ASK = 8192, /* between checks for cancelling */
};

/* The resizing of one dimension. */
typedef struct resizing {
    resize_mode mode;
    bool align_corners, antialias;
    int64_t from, to;
    double step; /* between new places, in old ones */
    bool bytes;  /* it mixes uint8 pixels, which PyTorch does in fixed point */
} resizing;

/* The taps of one new place, `stride` apart in the tables. */
typedef struct place_taps {
    int64_t *positions;
    double *weights;
    int64_t count, stride;
} place_taps;

/* Keys' cubic convolution kernel, whose slope at a distance of 1 is `a`. */
static double cubic(double distance, double a)
{
    double x = fabs(distance);
    if (x < 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

static int64_t within(const resizing *r, double position)
{
    return position >= (double)(r->from - 1) ? r->from - 1 : position > 0 ? (int64_t)position : 0;
}

/* PyTorch works in float32 here, which decides the places that fall between two. */
static void fill_nearest(const resizing *r, int64_t place, const place_taps *taps)
{
    float centre = (float)place + (r->mode == NEAREST_EXACT ? 0.5F : 0);
    taps->positions[0] = within(r, (double)(centre * (float)r->step));
    taps->weights[0] = 1;
}

static void fill_interpolating(const resizing *r, int64_t place, const place_taps *taps)
{
    double at = r->align_corners ? r->step * (double)place : r->step * ((double)place + 0.5) - 0.5;
    if (r->mode != BICUBIC)
        at = fmax(at, 0);
    double first = floor(at) - (r->mode == BICUBIC);
    for (int64_t t = 0; t < taps->count; t++) {
        double distance = first + (double)t - at;
        taps->positions[t * taps->stride] = within(r, first + (double)t);
        taps->weights[t * taps->stride] =
            r->mode == BICUBIC ? cubic(distance, -0.75) : 1 - fabs(distance);
    }
}

/* How far the filter reaches to each side. Antialiasing stretches it over all that is skipped. */
static double support(const resizing *r)
{
    return (r->mode == BICUBIC ? 2 : 1) * fmax(r->step, 1);
}

/* Taps beyond the edge are left out, so the rest are scaled to add up to 1. */
static void fill_antialiased(const resizing *r, int64_t place, const place_taps *taps)
{
    double centre = r->step * ((double)place + 0.5), total = 0;
    int64_t first = within(r, centre - support(r) + 0.5);
    int64_t last = within(r, centre + support(r) - 0.5);
    for (int64_t t = 0; t < taps->count; t++) {
        double distance = ((double)(first + t) + 0.5 - centre) / fmax(r->step, 1);
        double weight = r->mode == BICUBIC ? cubic(distance, -0.5) : fmax(1 - fabs(distance), 0);
        taps->positions[t * taps->stride] = TD_MIN(first + t, last);
        total += taps->weights[t * taps->stride] = first + t <= last ? weight : 0;
    }
    for (int64_t t = 0; t < taps->count && total != 0; t++)
        taps->weights[t * taps->stride] /= total;
}

static int64_t tap_count(const resizing *r)
{
    if (r->antialias)
        return within(r, 2 * support(r)) + 1;
    return r->mode == BICUBIC ? 4 : r->mode > AREA ? 2 : 1;
}

/* Fills tables of shape [taps,places] on the host. */
static void fill_tables(td_scope *s, const resizing *r, td_tensor *positions, td_tensor *weights)
{
    for (int64_t place = 0; place < r->to && !td_failed(s); place++) {
        if (place % (TAPS_PER_ASK / positions->shape[0] + 1) == 0 && td_stopped(s))
            return;
        place_taps taps = {(int64_t *)positions->data + place, (double *)weights->data + place,
                           positions->shape[0], r->to};
        if (r->antialias)
            fill_antialiased(r, place, &taps);
        else
            (r->mode > AREA ? fill_interpolating : fill_nearest)(r, place, &taps);
    }
}

/* Rounds the weights to 16 bits, with the point as far left as the largest allows. Taps that read
 * the same pixel, at an edge, are first made one. */
static void round_weights(td_scope *s, const td_tensor *positions, td_tensor *weights)
{
    const int64_t *at = positions->data, places = positions->shape[1];
    double *weight = weights->data, largest = 0, unit = 1;
    for (int64_t i = 0; i < weights->count && (i % TAPS_PER_ASK || !td_stopped(s)); i++) {
        if (i >= places && at[i] == at[i - places]) {
            weight[i] += weight[i - places];
            weight[i - places] = 0;
        }
        largest = fmax(largest, weight[i]);
    }
    while (unit < 0x1p22 && round(largest * unit * 2) <= INT16_MAX)
        unit *= 2;
    for (int64_t i = 0; i < weights->count && (i % TAPS_PER_ASK || !td_stopped(s)); i++)
        weight[i] = round(weight[i] * unit) / unit;
}

/* Each tap is picked, weighed and added before the next, so few copies exist at once. */
static td_tensor *add_taps(td_scope *s, td_tensor *x, int dim, td_tensor *positions,
                           td_tensor *weights)
{
    td_mark mark = td_scope_mark(s);
    td_tensor *sum = NULL;
    for (int64_t t = 0; t < positions->shape[0]; t++) {
        td_tensor *picked = td_do(s, "index_select", x, dim, td_do(s, "select", positions, 0, t));
        td_tensor *weight = td_do(s, "select", weights, 0, t);
        sum = sum ? td_do(s, "addcmul", sum, picked, weight) : td_mul(s, picked, weight);
        td_scope_release(s, mark, 1, &sum);
    }
    return sum;
}

static td_tensor *resize(td_scope *s, td_tensor *x, int dim, const resizing *r)
{
    int64_t shape[] = {tap_count(r), r->to, 1, 1};
    td_tensor *positions = td_new(s, TD_INT64, 2, shape, TD_HOST);
    td_tensor *weights = td_new(s, TD_FLOAT64, x->rank - dim + 1, shape, TD_HOST);
    fill_tables(s, r, positions, weights);
    if (r->bytes)
        round_weights(s, positions, weights);
    positions = td_move(s, positions, TD_INT64, x->device);
    if (r->mode < AREA)
        return td_do(s, "index_select", x, dim, td_do(s, "flatten", positions));
    weights = td_move(s, weights, x->dtype, x->device);
    if (shape[0] <= FEW_TAPS)
        return add_taps(s, x, dim, positions, weights);
    /* Many taps mean few places, so together they are only a few times the input's size. */
    td_tensor *picked = td_do(s, "index_select", x, dim, td_do(s, "flatten", positions));
    picked = td_do(s, "unflatten", picked, dim, td_ints(2, shape));
    return td_sum(s, td_mul(s, picked, weights), dim, false);
}

/* The parameters. */
enum {
    INPUT,
    SIZE,
    SCALE_FACTOR,
    MODE,
    ALIGN_CORNERS,
    RECOMPUTE,
    ANTIALIAS,
};

static bool check_arguments(td_scope *s, const td_arg *a, resize_mode mode)
{
    static const int ranks[] = {[LINEAR] = 3, [BILINEAR] = 4, [TRILINEAR] = 5, [BICUBIC] = 4};
    const td_tensor *input = a[INPUT].tensor;
    bool sized = a[SIZE].kind != TD_ARG_NONE;
    size_t count = a[sized ? SIZE : SCALE_FACTOR].count;
    return TD_CHECK(s, input->rank >= 3 && input->rank <= 5 && td_span(input, 2, input->rank) > 0,
                    "input has shape %s, but needs a batch, channels and 1 to 3 dimensions that "
                    "are not empty",
                    TD_SHAPE(input)) &&
           TD_CHECK(s, !ranks[mode] || ranks[mode] == input->rank,
                    "mode %s needs %d dimensions, but input has shape %s", a[MODE].string,
                    ranks[mode], TD_SHAPE(input)) &&
           TD_CHECK(s, sized == (a[SCALE_FACTOR].kind == TD_ARG_NONE),
                    "it needs either size or scale_factor") &&
           TD_CHECK(s, count == 1 || count == (size_t)input->rank - 2,
                    "%s has %zu numbers, but input %s needs %d", sized ? "size" : "scale_factor",
                    count, TD_SHAPE(input), input->rank - 2) &&
           TD_CHECK(s, !sized || !a[RECOMPUTE].integer,
                    "recompute_scale_factor needs scale_factor, not size") &&
           TD_CHECK(s, mode > AREA || a[ALIGN_CORNERS].kind == TD_ARG_NONE,
                    "mode %s takes no align_corners", a[MODE].string) &&
           TD_CHECK(s, !a[ANTIALIAS].integer || ranks[mode] == 4,
                    "antialias needs mode bilinear or bicubic, not %s", a[MODE].string) &&
           (mode < AREA || (ranks[mode] == 4 && input->dtype == TD_UINT8) ||
            td_check_floating(s, "input", input->dtype));
}

static resizing read_resizing(td_scope *s, const td_arg *a, resize_mode mode, size_t i)
{
    const td_tensor *input = a[INPUT].tensor;
    resizing r = {mode, a[ALIGN_CORNERS].integer, a[ANTIALIAS].integer, input->shape[2 + i], 1};
    r.bytes = mode > AREA && input->dtype == TD_UINT8;
    double factor = 0;
    if (a[SIZE].count) {
        r.to = a[SIZE].ints[i % a[SIZE].count];
        (void)TD_CHECK(s, r.to > 0, "size %" PRId64 " is not positive", r.to);
    } else {
        factor = a[SCALE_FACTOR].reals[i % a[SCALE_FACTOR].count];
        double size = floor((double)r.from * factor);
        if (TD_CHECK(s, size >= 1 && size < 0x1p62, "scale_factor %g gives input %s a size of %g",
                     factor, TD_SHAPE(input), size))
            r.to = (int64_t)size;
    }
    if (r.align_corners)
        r.step = r.to > 1 ? (double)(r.from - 1) / (double)(r.to - 1) : 0;
    else if (factor > 0 && !a[RECOMPUTE].integer)
        r.step = 1 / factor;
    else
        r.step = (double)r.from / (double)TD_MAX(r.to, 1);
    return r;
}

/* For small images, PyTorch's nearest ignores a factor that keeps or doubles a size. */
static void ignore_factors(resizing plan[2])
{
    for (size_t i = 0; i < 2 && plan[0].to <= SMALL_SIDES - plan[1].to; i++)
        if (plan[i].to == plan[i].from || plan[i].to - plan[i].from == plan[i].from)
            plan[i].step = (double)plan[i].from / (double)plan[i].to;
}

/* As in PyTorch, some modes leave a dimension that keeps its size as it is, whatever the factor. */
static bool changes(const resizing *r)
{
    bool by_step = r->mode < AREA || (r->mode == BICUBIC && !r->antialias && !r->bytes);
    return r->to != r->from || (by_step && r->step != 1);
}

/* Picking along the last dimension is the slowest, so that is done when the tensor is smallest.
 * Bytes are rounded after each dimension, so they keep PyTorch's order. */
static int pass_of(const resizing *r, bool last)
{
    return last || r->bytes ? 1 : r->to < r->from ? 0 : 2;
}

static td_tensor *interpolate(td_scope *s, td_application *app)
{
    static const char *const poolings[] = {"adaptive_avg_pool1d", "adaptive_avg_pool2d",
                                           "adaptive_avg_pool3d"};
    const td_arg *a = app->args;
    td_tensor *input = a[INPUT].tensor;
    resize_mode mode = (resize_mode)td_choice(s, "mode", a[MODE].string, MODES);
    if (!check_arguments(s, a, mode))
        return &s->placeholder;
    size_t dims = (size_t)input->rank - 2;
    resizing plan[3] = {0};
    int64_t sizes[3];
    for (size_t i = 0; i < dims; i++) {
        plan[i] = read_resizing(s, a, mode, i);
        sizes[i] = plan[i].to;
    }
    if (mode == AREA)
        return td_do(s, poolings[dims - 1], input, td_ints(dims, sizes));
    if (mode == NEAREST && dims == 2 && !td_failed(s))
        ignore_factors(plan);

    td_mark mark = td_scope_mark(s);
    td_tensor *x = mode < AREA     ? input
                   : plan[0].bytes ? td_cast(s, input, TD_FLOAT64)
                                   : td_widen(s, input);
    for (int pass = 0; pass < 3; pass++)
        for (size_t i = dims; i-- > 0 && !td_failed(s);)
            if (changes(&plan[i]) && pass == pass_of(&plan[i], i == dims - 1)) {
                x = resize(s, x, (int)i + 2, &plan[i]);
                if (plan[i].bytes)
                    x = td_do(s, "clamp", td_do(s, "floor", td_add(s, x, 0.5)), 0, UINT8_MAX);
                td_scope_release(s, mark, 1, &x);
            }
    return td_cast(s, x, input->dtype);
}

static const td_op ops[] = {
    {.name = "interpolate",
     .schema = "(Tensor input, int[]? size=None, float[]? scale_factor=None, str mode='nearest', "
               "bool? align_corners=None, bool? recompute_scale_factor=None, "
               "bool antialias=False) -> Tensor",
     .summary = "Resizes the dimensions after the batch and channels. The other modes are "
                "nearest-exact, linear, bilinear, trilinear, bicubic and area.",
     .compose = interpolate,
     .samples = "f[1,2,3] 5; f[1,1,3,2] scale_factor=[0.7,2] mode=nearest-exact;"
                "f[2,1,3] 5 mode=linear align_corners=true; f[1,2,2,3] [3,2] mode=bilinear;"
                "f[1,1,3,3] scale_factor=1.5 mode=bicubic; f[1,1,2,2,2] [3,1,2] mode=trilinear;"
                "f[1,1,9,3] [2,4] mode=bicubic antialias=true; f[1,1,5,4] [2,3] mode=area;"
                "f[0,1,2,2] 3 mode=bilinear; f[1,1,2] 2"},
};

TD_OP_TABLE(interpolation, "Layers", ops);
