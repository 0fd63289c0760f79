/* The greatest and least elements, and their positions. */
#include "daemon/ops/cpu/fold.h"
#include "daemon/ops/reductions/reduction.h"

/* Each op's `data`: what differs between the two directions. */
typedef struct direction {
    td_formula join;
    const char *of_pair, *of_all, *position;
} direction;

static const direction up = {TD_FORMULA_maximum, "maximum", "greatest", "argmax"};
static const direction down = {TD_FORMULA_minimum, "minimum", "least", "argmin"};

static td_tensor *extreme_infer(td_scope *s, td_application *app)
{
    td_reduction r = td_reduction_in(s, app);
    td_reduction_check_length(s, &r, &app->args[1]);
    return td_reduction_new(s, &r, r.input->dtype);
}

static void extreme_kernel(td_scope *s, td_application *app)
{
    const direction *way = app->op->data;
    td_reduction r = td_reduction_in(s, app);
    TD_ON_DEVICE(app, fold)(s, way->join, r.input, r.mask, app->results[0]);
}

/* Elements that tie share the gradient equally. */
static void extreme_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_reduction r = td_reduction_in(s, app);
    td_tensor *ties = td_do(s, "eq", r.input, td_reduction_spread(s, &r, app->results[0]));
    td_tensor *share =
        td_div(s, td_reduction_spread(s, &r, g->of[0]), td_sum(s, ties, app->args[1], true));
    td_give(g, 0, td_mul(s, share, ties));
}

/* For max and min of a whole tensor. Unlike above, NaNs tie too, and all others get exactly 0. */
static void overall_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_tensor *x = app->args[0].tensor;
    td_tensor *ties =
        td_do(s, "bitwise_or", td_do(s, "eq", x, app->results[0]), td_do(s, "isnan", x));
    td_give(g, 0, td_where(s, ties, td_div(s, g->of[0], td_do(s, "sum", ties)), 0));
}

static td_tensor *position_infer(td_scope *s, td_application *app)
{
    td_reduction r = td_reduction_in(s, app);
    td_reduction_check_length(s, &r, &app->args[1]);
    return td_reduction_new(s, &r, TD_INT64);
}

static void position_kernel(td_scope *s, td_application *app)
{
    td_reduction r = td_reduction_in(s, app);
    TD_ON_DEVICE(app, find_extreme)(s, app->op->data == &up, r.input, r.mask, app->results[0]);
}

static td_tensor *of_all(td_scope *s, td_application *app)
{
    return td_do(s, ((const direction *)app->op->data)->of_all, app->args[0]);
}

static td_tensor *of_pair(td_scope *s, td_application *app)
{
    return td_do(s, ((const direction *)app->op->data)->of_pair, app->args[0], app->args[1]);
}

/* The gradient goes to the one element that the position names. */
static td_tensor *along_dim(td_scope *s, td_application *app)
{
    const direction *way = app->op->data;
    td_tensor *x = app->args[0].tensor;
    td_arg dim = app->args[1];
    td_tensor *positions = td_do(s, way->position, x, dim, td_bool(true));
    td_tensor *results[] = {td_do(s, "gather", x, dim, positions), positions};
    for (size_t i = 0; i < TD_COUNT(results); i++)
        td_yield(s, app, app->args[2].integer ? results[i] : td_do(s, "squeeze", results[i], dim));
    return NULL;
}

#define EXTREME(op, way, derivative)                                                           \
    .name = (op), .schema = "(Tensor input, int[]? dim=None, bool keepdim=False) -> Tensor",   \
    .infer = extreme_infer, .kernel = TD_EVERYWHERE(extreme_kernel), .backward = (derivative), \
    .saves = TD_SAVE(0) | TD_SAVE_RESULTS, .work = td_work_inputs, .data = &(way)

#define POSITION(op, way)                                                                      \
    .name = (op), .schema = "(Tensor input, int? dim=None, bool keepdim=False) -> Tensor",     \
    .infer = position_infer, .kernel = TD_EVERYWHERE(position_kernel), .work = td_work_inputs, \
    .data = &(way), .samples = "f[2,3]; f[2,3,4] 1; f[2,3] null true; f[] 0; f[0,3] 1"

#define OF_ALL(op, way)                                                                            \
    .name = (op), .schema = "(Tensor input) -> Tensor", .compose = of_all, .work = td_work_inputs, \
    .data = &(way), .samples = "f[2,3]; f[]"

#define ALONG_DIM(op, way)                                                                      \
    .name = (op),                                                                               \
    .schema = "(Tensor input, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)", \
    .compose = along_dim, .work = td_work_inputs, .data = &(way)

#define OF_PAIR(op, way)                                                                  \
    .name = (op), .schema = "(Tensor input, Tensor other) -> Tensor", .compose = of_pair, \
    .work = td_work_broadcast, .data = &(way), .samples = "f[2,3] f[3]"

static const td_op ops[] = {
    {EXTREME("amax", up, extreme_backward), .summary = "The greatest element.",
     .samples = TD_REDUCTION_SAMPLES},
    {EXTREME("amin", down, extreme_backward), .summary = "The least element.",
     .samples = TD_REDUCTION_SAMPLES},
    {EXTREME("greatest", up, overall_backward)},
    {EXTREME("least", down, overall_backward)},
    {POSITION("argmax", up), .summary = "The position of the first greatest element."},
    {POSITION("argmin", down), .summary = "The position of the first least element."},
    {OF_ALL("max", up),
     .summary = "The greatest element: of all, along a dim with its position, or of each pair."},
    {ALONG_DIM("max", up)},
    {OF_PAIR("max", up)},
    {OF_ALL("min", down),
     .summary = "The least element: of all, along a dim with its position, or of each pair."},
    {ALONG_DIM("min", down)},
    {OF_PAIR("min", down)},
};
TD_OP_TABLE(extremes, "Reductions", ops);
