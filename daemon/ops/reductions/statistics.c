/* Variances, norms and logsumexp. Their values are composed of other ops, so they need no kernel.
 * They have derivatives of their own, which save less and are defined where the pieces' are not. */
#include <math.h>

#include "daemon/ops/cpu/fold.h"
#include "daemon/ops/reductions/reduction.h"

/* In float64, so that a constant input has no variance at all, and squares do not overflow. */
static td_tensor *deviations(td_scope *s, const td_application *app)
{
    td_tensor *mean = td_do(s, "mean", app->args[0], app->args[1], td_bool(true),
                            TD_KEY("dtype", td_dtype_arg(TD_FLOAT64)));
    td_tensor *x = app->args[0].tensor;
    return td_sub(s, x->rank ? x : td_cast(s, x, TD_FLOAT64), mean);
}

static double degrees_of_freedom(const td_reduction *r, const td_application *app)
{
    return fmax(0, (double)r->length - app->args[3].real);
}

/* (input, dim, keepdim, correction, root) */
static td_tensor *spread_infer(td_scope *s, td_application *app)
{
    td_reduction r = td_reduction_in(s, app);
    td_check_floating(s, "input", r.input->dtype);
    td_tensor *squares = td_map(s, square, deviations(s, app));
    td_tensor *variance = td_div(s, td_sum(s, squares, app->args[1], app->args[2].integer),
                                 degrees_of_freedom(&r, app));
    return td_cast(s, app->args[4].integer ? td_map(s, sqrt, variance) : variance, r.input->dtype);
}

static void spread_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_reduction r = td_reduction_in(s, app);
    td_tensor *gradient = td_cast(s, g->of[0], TD_FLOAT64);
    td_tensor *result = app->results[0];
    if (app->args[4].integer)
        gradient =
            td_where(s, td_do(s, "eq", result, 0), 0, td_map(s, sqrt_backward, gradient, result));
    double freedom = degrees_of_freedom(&r, app);
    td_tensor *offsets = deviations(s, app);
    if (freedom == 0)
        offsets = td_map(s, abs, offsets);
    gradient = td_reduction_spread(s, &r, td_mul(s, gradient, 2 / freedom));
    td_give(g, 0, td_mul(s, gradient, offsets));
}

typedef struct spread_kind {
    bool root, with_mean;
} spread_kind;

static td_tensor *spread_over_dims(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    double correction = args[2].kind == TD_ARG_NONE ? 1 : args[2].real;
    const spread_kind *kind = app->op->data;
    td_yield(s, app, td_do(s, "spread", args[0], args[1], args[3], correction, kind->root));
    return kind->with_mean ? td_do(s, "mean", args[0], args[1], args[3]) : NULL;
}

static td_tensor *spread_of_all(td_scope *s, td_application *app)
{
    td_results results = td_do_all(s, app->op->name, app->args[0], TD_NONE, app->args[1]);
    for (size_t i = 0; i < results.count; i++)
        td_yield(s, app, results.at[i]);
    return NULL;
}

/* The norms that are one fold of one formula. The host needs no tensor in between for them. */
static td_tensor *norm_in_one_pass(td_scope *s, const td_reduction *r, double p, td_dtype dtype)
{
    td_tensor *total = td_reduction_new(s, r, dtype);
    if (!td_failed(s))
        td_cpu_map_and_fold(s, p == 2 ? TD_FORMULA_square : TD_FORMULA_abs,
                            isinf(p) ? TD_FORMULA_maximum : TD_FORMULA_plus, r->input, r->mask,
                            total);
    return p == 2 ? td_map(s, sqrt, total) : total;
}

/* (input, dim, keepdim, p, dtype), where the dtype is the result's and can hold the input's. */
static td_tensor *vector_norm_infer(td_scope *s, td_application *app)
{
    td_reduction r = td_reduction_in(s, app);
    td_arg dims = app->args[1];
    td_arg keepdim = app->args[2];
    double p = app->args[3].real;
    td_dtype dtype = app->args[4].dtype;
    if (p < 0)
        td_reduction_check_length(s, &r, &dims);
    if (td_on_host(r.input) && r.input->count > 0 && (p == 1 || p == 2 || p == INFINITY))
        return td_cast(s, norm_in_one_pass(s, &r, p, td_compute_dtype(dtype)), dtype);
    td_tensor *x = td_cast(s, r.input, td_compute_dtype(dtype));
    td_tensor *norm;
    if (p == 2)
        norm = td_map(s, sqrt, td_do(s, "sum", td_map(s, square, x), dims, keepdim));
    else if (p == 1 || p == 0)
        norm = td_do(s, "sum", p == 1 ? td_map(s, abs, x) : td_cast(s, x, TD_BOOL), dims, keepdim);
    else if (isinf(p))
        norm = td_do(s, p > 0 ? "amax" : "amin", td_map(s, abs, x), dims, keepdim);
    else
        norm = td_map(s, pow, td_do(s, "sum", td_map(s, pow, td_map(s, abs, x), p), dims, keepdim),
                      1 / p);
    return td_cast(s, norm, dtype);
}

static void vector_norm_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_reduction r = td_reduction_in(s, app);
    td_tensor *x = r.input;
    td_tensor *gradient = td_reduction_spread(s, &r, g->of[0]);
    td_tensor *norm = td_reduction_spread(s, &r, app->results[0]);
    double p = app->args[3].real;
    if (isinf(p)) {
        td_tensor *ties =
            td_do(s, "bitwise_or", td_do(s, "eq", td_map(s, abs, x), norm), td_do(s, "isnan", x));
        gradient = td_mul(s, td_div(s, gradient, td_sum(s, ties, app->args[1], true)), ties);
    }
    if (p == 0)
        td_give(g, 0, td_full_like(s, x, 0));
    else if (p == 2)
        td_give(g, 0, td_map(s, two_norm_backward, gradient, x, norm));
    else if (p == 1 || isinf(p))
        td_give(g, 0, td_map(s, abs_backward, gradient, x));
    else
        td_give(g, 0, td_map(s, norm_backward, gradient, x, norm, p - 1));
}

/* (input, p, dim, keepdim, dtype), where p is a number or a name. */
static td_tensor *norm(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    td_tensor *x = args[0].tensor;
    if (args[1].kind == TD_ARG_STRING && td_choice(s, "p", args[1].string, "fro|nuc") == 1)
        return td_scope_fail(s, TD_UNSUPPORTED, "the nuclear norm is not supported");
    td_dtype dtype = args[4].dtype ? args[4].dtype : x->dtype;
    td_check_floating(s, "input", x->dtype);
    TD_REQUIRE(s, td_promote(x->dtype, dtype) == dtype, "dtype %s cannot hold the input's %s",
               td_dtype_name(dtype), td_dtype_name(x->dtype));
    double p = td_arg_is_number(&args[1]) ? args[1].real : 2;
    return td_do(s, "vector_norm", td_cast(s, x, dtype), args[2], args[3], p, td_dtype_arg(dtype));
}

static td_tensor *logsumexp_infer(td_scope *s, td_application *app)
{
    td_reduction r = td_reduction_in(s, app);
    td_dtype dtype = td_dtype_is_floating(r.input->dtype) ? r.input->dtype : TD_FLOAT32;
    if (r.input->count == 0)
        return td_filled(s, td_float(-INFINITY), dtype, r.result.rank, r.result.sizes, app->device);
    td_tensor *x = td_cast(s, r.input, td_compute_dtype(dtype));
    /* Shifting by an infinite greatest element would turn the others into NaN. */
    td_tensor *shift =
        td_map(s, nan_to_num, td_do(s, "amax", x, app->args[1], td_bool(true)), 0, 0, 0);
    td_tensor *sum = td_sum(s, td_map(s, exp, td_sub(s, x, shift)), app->args[1], true);
    td_tensor *result = td_cast(s, td_add(s, td_map(s, log, sum), shift), dtype);
    return td_view(s, result, r.result.rank, r.result.sizes, NULL, 0);
}

static void logsumexp_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_reduction r = td_reduction_in(s, app);
    td_give(g, 0,
            td_map(s, logsumexp_backward, td_reduction_spread(s, &r, g->of[0]), r.input,
                   td_reduction_spread(s, &r, app->results[0])));
}

#define SPREAD(op, parameters, rule, root)                                                 \
    .name = (op), .schema = "(Tensor input, " parameters ") -> Tensor", .compose = (rule), \
    .work = td_work_inputs, .data = (&(const spread_kind){root, false})
#define WITH_MEAN(op, parameters, rule, root)                                                      \
    .name = op "_mean",                                                                            \
    .schema = "(Tensor input, " parameters ") -> (Tensor " op ", Tensor mean)", .compose = (rule), \
    .work = td_work_inputs, .data = (&(const spread_kind){root, true})
#define CORRECTED "int[]? dim=None, *, float? correction=1, bool keepdim=False"
#define UNBIASED "int[]? dim=None, bool unbiased=True, bool keepdim=False"
#define SPREAD_SAMPLES \
    "f[2,3]; f[2,3,4] [0,2] correction=0 keepdim=true; f[3,4] 1 false; f[5] false"
#define NORM_TAIL "int[]? dim=None, bool keepdim=False, *, dtype? dtype=None) -> Tensor"
#define SAVES_BOTH .saves = (TD_SAVE(0) | TD_SAVE_RESULTS), .work = td_work_inputs

static const td_op ops[] = {
    {SPREAD("var", CORRECTED, spread_over_dims, false), .samples = SPREAD_SAMPLES,
     .summary = "The variance, which divides by the count less the correction."},
    {SPREAD("var", UNBIASED, spread_over_dims, false)},
    {SPREAD("var", "bool unbiased", spread_of_all, false)},
    {SPREAD("std", CORRECTED, spread_over_dims, true), .samples = SPREAD_SAMPLES,
     .summary = "The standard deviation, which is the root of var."},
    {SPREAD("std", UNBIASED, spread_over_dims, true)},
    {SPREAD("std", "bool unbiased", spread_of_all, true)},
    {WITH_MEAN("var", CORRECTED, spread_over_dims, false), .samples = SPREAD_SAMPLES,
     .summary = "The results of var and mean."},
    {WITH_MEAN("var", UNBIASED, spread_over_dims, false)},
    {WITH_MEAN("var", "bool unbiased", spread_of_all, false)},
    {WITH_MEAN("std", CORRECTED, spread_over_dims, true), .samples = SPREAD_SAMPLES,
     .summary = "The results of std and mean."},
    {WITH_MEAN("std", UNBIASED, spread_over_dims, true)},
    {WITH_MEAN("std", "bool unbiased", spread_of_all, true)},
    {.name = "spread",
     .schema = "(Tensor input, int[]? dim, bool keepdim, float correction, bool root) -> Tensor",
     .infer = spread_infer,
     .backward = spread_backward,
     SAVES_BOTH},

    {.name = "norm",
     .schema = "(Tensor input, float? p=2, " NORM_TAIL,
     .summary = "The p-norm of the elements as a vector; 'fro' is 2.",
     .compose = norm,
     .work = td_work_inputs,
     .samples =
         "f[2,3]; f[2,3] 1 0; f[2,3,4] 3 [0,2] true; f[2,3] 0.5 1; p[4] -2; f[4] 0; f[] 2; f[0]"},
    {.name = "norm",
     .schema = "(Tensor input, str p, " NORM_TAIL,
     .compose = norm,
     .work = td_work_inputs,
     .samples = "f[2,3] fro; p[2,3] inf 1; p[2,3] -inf"},
    {.name = "vector_norm",
     .schema = "(Tensor input, int[]? dim, bool keepdim, float p, dtype dtype) -> Tensor",
     .infer = vector_norm_infer,
     .backward = vector_norm_backward,
     SAVES_BOTH},

    {.name = "logsumexp",
     .schema = "(Tensor input, int[] dim, bool keepdim=False) -> Tensor",
     .summary = "log(sum(exp(input))), without overflow.",
     .infer = logsumexp_infer,
     .backward = logsumexp_backward,
     SAVES_BOTH,
     .samples = "f[2,3,4] 1; f[2,3,4] [0,-1] true; f[] 0; f[0,3] 1"},
};
TD_OP_TABLE(statistics, "Reductions", ops);
