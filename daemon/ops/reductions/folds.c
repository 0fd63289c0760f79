/* Sums and products, and the counts that are built on them. */
#include "daemon/ops/cpu/fold.h"
#include "daemon/ops/reductions/reduction.h"

/* Picks the result's dtype. The input is converted first only if that could change its values. */
static td_dtype settle_dtype(td_scope *s, td_application *app, td_dtype asked)
{
    td_tensor *x = app->args[0].tensor;
    if (asked == TD_NO_DTYPE)
        return td_dtype_is_floating(x->dtype) ? x->dtype : TD_INT64;
    if (asked != td_compute_dtype(x->dtype) && asked != TD_FLOAT64)
        app->args[0].tensor = td_cast(s, x, asked);
    return asked;
}

static td_tensor *fold_infer(td_scope *s, td_application *app)
{
    td_dtype dtype = settle_dtype(s, app, app->args[3].dtype);
    td_reduction r = td_reduction_in(s, app);
    return td_reduction_new(s, &r, dtype);
}

static void sum_kernel(td_scope *s, td_application *app)
{
    td_reduction r = td_reduction_in(s, app);
    TD_ON_DEVICE(app, fold)(s, TD_FORMULA_plus, r.input, r.mask, app->results[0]);
}

static void sum_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_reduction r = td_reduction_in(s, app);
    td_give(g, 0, td_reduction_spread(s, &r, g->of[0]));
}

static td_tensor *mean(td_scope *s, td_application *app)
{
    td_reduction r = td_reduction_in(s, app);
    td_dtype dtype = app->args[3].dtype ? app->args[3].dtype : r.input->dtype;
    td_check_floating(s, app->args[3].dtype ? "dtype" : "without a dtype, input", dtype);
    td_tensor *sum = td_do(s, "sum", r.input, app->args[1], app->args[2],
                           TD_KEY("dtype", td_dtype_arg(td_compute_dtype(dtype))));
    return td_cast(s, td_div(s, sum, r.length), dtype);
}

static void prod_kernel(td_scope *s, td_application *app)
{
    td_reduction r = td_reduction_in(s, app);
    TD_ON_DEVICE(app, fold)(s, TD_FORMULA_mul, r.input, r.mask, app->results[0]);
}

/* For each element, the product of those before it, or after it. */
static td_tensor *product_so_far(td_scope *s, td_tensor *x, int dim, bool reverse)
{
    int64_t others = x->shape[dim] - 1;
    td_tensor *shifted = td_full_like(s, x, 1);
    td_copy_into(s, td_do(s, "narrow", shifted, dim, (int)!reverse, others),
                 td_do(s, "narrow", x, dim, (int)reverse, others));
    return td_scan(s, shifted, dim, TD_FORMULA_mul, reverse);
}

/* For each element, the product of all the others, without dividing. */
static td_tensor *product_of_others(td_scope *s, td_tensor *x, const td_arg *along)
{
    td_tensor *rows = along->kind == TD_ARG_NONE ? td_do(s, "reshape", x, -1) : x;
    int dim = td_dim(s, along->integer, rows->rank);
    td_tensor *others =
        td_mul(s, product_so_far(s, rows, dim, false), product_so_far(s, rows, dim, true));
    return td_do(s, "reshape", others, td_shape_of(x));
}

/* As in PyTorch it divides, unless there is a zero anywhere. The two ways differ in their NaNs. */
static void prod_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_reduction r = td_reduction_in(s, app);
    td_tensor *gradient = td_reduction_spread(s, &r, g->of[0]);
    if (r.input->rank > 0 && r.input->count > 0) {
        td_tensor *x = td_widen(s, r.input);
        bool divides = td_item(td_move(s, td_do(s, "all", x), TD_BOOL, TD_HOST)).integer;
        td_tensor *others = divides ? td_div(s, td_reduction_spread(s, &r, app->results[0]), x)
                                    : product_of_others(s, x, &app->args[1]);
        gradient = td_mul(s, gradient, others);
    }
    td_give(g, 0, gradient);
}

static td_tensor *scan_infer(td_scope *s, td_application *app)
{
    td_dtype dtype = settle_dtype(s, app, app->args[2].dtype);
    td_tensor *x = app->args[0].tensor;
    TD_REQUIRE(s, dtype != TD_BOOL || x->rank == 0, "dtype must be numeric, not bool");
    app->args[1] = td_int(td_dim(s, app->args[1].integer, x->rank));
    return td_new(s, dtype, x->rank, x->shape, x->device);
}

static void scan_kernel(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    TD_ON_DEVICE(app, scan)
    (s, (td_formula)args[3].integer, args[4].integer, args[0].tensor, (int)args[1].integer,
     app->results[0]);
}

static void cumsum_kernel(td_scope *s, td_application *app)
{
    TD_ON_DEVICE(app, scan)
    (s, TD_FORMULA_plus, false, app->args[0].tensor, (int)app->args[1].integer, app->results[0]);
}

static void cumsum_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_scan(s, g->of[0], (int)app->args[1].integer, TD_FORMULA_plus, true));
}

static td_tensor *count_nonzero(td_scope *s, td_application *app)
{
    return td_sum(s, td_cast(s, app->args[0].tensor, TD_BOOL), app->args[1], false);
}

/* Here alone an empty list of dims reduces nothing, and uint8 stays uint8. */
static td_tensor *quantify(td_scope *s, td_application *app, bool every)
{
    td_reduction r = td_reduction_in(s, app);
    td_tensor *truth = td_cast(s, r.input, TD_BOOL);
    if (app->args[1].kind == TD_ARG_NONE || app->args[1].count > 0) {
        td_tensor *count = td_sum(s, truth, app->args[1], app->args[2].integer);
        truth = every ? td_do(s, "eq", count, r.length) : td_do(s, "ne", count, 0);
    }
    return r.input->dtype == TD_UINT8 ? td_cast(s, truth, TD_UINT8) : truth;
}

static td_tensor *all(td_scope *s, td_application *app)
{
    return quantify(s, app, true);
}

static td_tensor *any(td_scope *s, td_application *app)
{
    return quantify(s, app, false);
}

#define OVER_DIMS "(Tensor input, int[]? dim=None, bool keepdim=False"

static const td_op ops[] = {
    {.name = "sum",
     .schema = OVER_DIMS ", *, dtype? dtype=None) -> Tensor",
     .summary = "The sum, which is int64 for integers and bools.",
     .infer = fold_infer,
     .kernel = TD_EVERYWHERE(sum_kernel),
     .backward = sum_backward,
     .work = td_work_inputs,
     .samples = TD_REDUCTION_SAMPLES "; f[0,3] 0; f[3] dtype=float64"},
    {.name = "mean",
     .schema = OVER_DIMS ", *, dtype? dtype=None) -> Tensor",
     .summary = "The mean.",
     .compose = mean,
     .work = td_work_inputs,
     .samples = TD_REDUCTION_SAMPLES "; f[3] dtype=float64"},
    {.name = "prod",
     .schema = "(Tensor input, int? dim=None, bool keepdim=False, *, dtype? dtype=None) -> Tensor",
     .summary = "The product, which is int64 for integers and bools.",
     .infer = fold_infer,
     .kernel = TD_EVERYWHERE(prod_kernel),
     .backward = prod_backward,
     .saves = TD_SAVE(0) | TD_SAVE_RESULTS,
     .work = td_work_inputs,
     .samples = "f[2,3]; f[2,3,4] 1; f[17,2] -1 true; f[] 0; f[0,3] 0; f[0,3] 1"},
    {.name = "cumsum",
     .schema = "(Tensor input, int dim, *, dtype? dtype=None) -> Tensor",
     .summary = "The running sum along a dimension.",
     .infer = scan_infer,
     .kernel = TD_EVERYWHERE(cumsum_kernel),
     .backward = cumsum_backward,
     .work = td_work_inputs,
     .samples = "f[2,3,4] 1; f[2,5] -1; f[] 0; f[0,2] 0"},
    {.name = "scan",
     .schema = "(Tensor input, int dim, dtype dtype, int join, bool reverse) -> Tensor",
     .infer = scan_infer,
     .kernel = TD_EVERYWHERE(scan_kernel)},
    {.name = "count_nonzero",
     .schema = "(Tensor input, int[]? dim=None) -> Tensor",
     .summary = "How many elements are not zero.",
     .compose = count_nonzero,
     .constant = true,
     .work = td_work_inputs,
     .samples = "i2[3,4]; f[3,4] 1; b[2,3,4] [0,2]"},
    {.name = "all",
     .schema = OVER_DIMS ") -> Tensor",
     .summary = "Whether no element is zero.",
     .compose = all,
     .constant = true,
     .work = td_work_inputs,
     .samples = TD_REDUCTION_SAMPLES "; b[9,2] 1"},
    {.name = "any",
     .schema = OVER_DIMS ") -> Tensor",
     .summary = "Whether some element is not zero.",
     .compose = any,
     .constant = true,
     .work = td_work_inputs,
     .samples = TD_REDUCTION_SAMPLES "; b[9,2] 1"},
};
TD_OP_TABLE(folds, "Reductions", ops);
