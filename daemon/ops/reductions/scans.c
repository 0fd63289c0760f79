/* Running products and extremes, and differences of neighbours. */
#include "daemon/ops/reductions/reduction.h"
#include "daemon/ops/shapes/shapes.h"

/* The values come from a gather, so the gradient goes to the element that each position names. */
static td_tensor *running_extreme(td_scope *s, td_application *app)
{
    td_tensor *given = app->args[0].tensor, *x = td_at_least_1d(s, td_detach(s, given));
    int dim = td_dim(s, app->args[1].integer, x->rank);
    td_tensor *best = td_scan(s, td_widen(s, x), dim, *(const td_formula *)app->op->data, false);
    td_tensor *is_best = td_do(s, "logical_or", td_do(s, "eq", x, best), td_do(s, "isnan", x));
    td_shape line = {x->rank - dim};
    for (int d = 0; d < line.rank; d++)
        line.sizes[d] = d == 0 ? -1 : 1;
    td_tensor *places = td_iota(s, 0, x->count ? x->shape[dim] : 1, x->device);
    places = td_mul(s, is_best, td_do(s, "reshape", places, td_sizes(&line)));
    td_tensor *indices =
        td_do(s, "reshape", td_scan(s, places, dim, TD_FORMULA_maximum, false), td_shape_of(given));
    td_yield(s, app, td_do(s, "gather", given, dim, indices));
    td_yield(s, app, indices);
    return NULL;
}

static td_tensor *cumprod(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    td_dtype dtype =
        td_dtype_or(&app->args[2], td_dtype_is_floating(x->dtype) ? x->dtype : TD_INT64);
    TD_REQUIRE(s, dtype != TD_BOOL, "dtype must be numeric, not bool");
    return td_do(s, "running_product", td_cast(s, x, dtype),
                 td_dim(s, app->args[1].integer, x->rank));
}

static td_tensor *running_product(td_scope *s, td_application *app)
{
    return td_scan(s, app->args[0].tensor, (int)app->args[1].integer, TD_FORMULA_mul, false);
}

/* For each element, the sum of the weighted products that it is a factor of. */
static td_tensor *later_products(td_scope *s, td_tensor *x, int dim, td_tensor *weights)
{
    td_tensor *products = td_scan(s, x, dim, TD_FORMULA_mul, false);
    return td_scan(s, td_mul(s, weights, products), dim, TD_FORMULA_plus, true);
}

/* Up to a line's first zero it divides. That zero has the gradient that a 1 would have in its
 * place, and the elements after it have none. */
static void running_product_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_tensor *x = td_widen(s, app->args[0].tensor), *gradient = td_widen(s, g->of[0]);
    int dim = (int)app->args[1].integer;
    if (td_read_back(s, td_do(s, "all", x)).integer) {
        td_give(g, 0, td_div(s, later_products(s, x, dim, gradient), x));
        return;
    }
    td_tensor *zero = td_do(s, "eq", x, 0), *zeros = td_do(s, "cumsum", zero, dim);
    td_tensor *before = td_do(s, "eq", zeros, 0);
    td_tensor *first = td_do(s, "logical_and", zero, td_do(s, "eq", zeros, 1));
    td_tensor *ahead = later_products(s, td_where(s, before, x, 0), dim, gradient);
    td_tensor *at_zero = later_products(s, td_where(s, first, 1, x), dim, gradient);
    td_give(g, 0, td_where(s, before, td_div(s, ahead, x), td_where(s, first, at_zero, 0)));
}

static td_tensor *diff(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    td_tensor *x = args[0].tensor;
    int64_t order = args[1].integer;
    TD_REQUIRE(s, x->rank > 0, "a 0-d tensor has no neighbours");
    TD_REQUIRE(s, order >= 0, "n %" PRId64 " is negative", order);
    int dim = td_dim(s, args[2].integer, x->rank);
    if (order == 0)
        return x;
    if (args[3].tensor)
        x = td_do(s, "cat", TD_TENSORS(args[3].tensor, x), dim);
    if (args[4].tensor)
        x = td_do(s, "cat", TD_TENSORS(x, args[4].tensor), dim);
    if (x->count == 0 || order >= x->shape[dim])
        return td_do(s, "slice", x, dim, order);
    td_mark mark = td_scope_mark(s);
    for (; order > 0 && !td_failed(s); order--) {
        x = td_do(s, x->dtype == TD_BOOL ? "logical_xor" : "sub", td_do(s, "slice", x, dim, 1),
                  td_do(s, "slice", x, dim, 0, -1));
        td_scope_release(s, mark, 1, &x);
    }
    return x;
}

static int64_t diff_work(const td_application *app)
{
    enum {
        PASS_WORK = 2048
    };
    return td_product(TD_INTS(TD_MAX(td_work_inputs(app), PASS_WORK), app->args[1].integer));
}

static const td_formula greatest = TD_FORMULA_maximum, least = TD_FORMULA_minimum;

#define RUNNING_EXTREME(join)                                               \
    .schema = "(Tensor input, int dim) -> (Tensor values, Tensor indices)", \
    .compose = running_extreme, .data = &(join), .work = td_work_inputs,    \
    .samples = "f[2,4,3] 1; f[7] -1; f[] 0; f[0,2] 0"

static const td_op ops[] = {
    {.name = "cummax",
     .summary = "The greatest element so far along a dimension, and its latest position.",
     RUNNING_EXTREME(greatest)},
    {.name = "cummin",
     .summary = "The least element so far along a dimension, and its latest position.",
     RUNNING_EXTREME(least)},
    {.name = "cumprod",
     .schema = "(Tensor input, int dim, *, dtype? dtype=None) -> Tensor",
     .summary = "The running product along a dimension.",
     .compose = cumprod,
     .work = td_work_inputs,
     .samples = "f[2,3,4] 1; f[2,3] -1 dtype=float64; f[] 0; f[0,2] 0"},
    {.name = "running_product",
     .schema = "(Tensor input, int dim) -> Tensor",
     .infer = running_product,
     .backward = running_product_backward,
     .saves = TD_SAVE(0),
     .work = td_work_inputs},
    {.name = "diff",
     .schema = "(Tensor input, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> "
               "Tensor",
     .summary = "Each element less the one before it along dim, n times over.",
     .compose = diff,
     .work = diff_work,
     .samples = "f[2,4]; f[3,2] 2 0 f[1,2] f[2,2]; f[2] 3; f[3] 0"},
};

TD_OP_TABLE(scans, "Reductions", ops);
