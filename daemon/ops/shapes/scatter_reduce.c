/* A scatter that combines what meets at one position. */
#include <math.h>

#include "daemon/ops/shapes/indices.h"

/* In the order of the choices for `reduce`. */
static const td_put_mode modes[] = {TD_PUT_ADD, TD_PUT_ADD, TD_PUT_MULTIPLY, TD_PUT_MAXIMUM,
                                    TD_PUT_MINIMUM};
enum {
    MEAN = 1
};

static td_tensor *put(td_scope *s, const td_scatter *c, td_tensor *input, td_tensor *source,
                      td_put_mode mode)
{
    return td_put(s, input, c->dim, c->index, source, mode);
}

static td_tensor *take(td_scope *s, const td_scatter *c, td_tensor *x)
{
    return td_do(s, "take_along", x, c->dim, c->index);
}

static td_tensor *overwritten(td_scope *s, const td_scatter *c, td_tensor *x, td_arg number)
{
    return put(s, c, x, td_constant(s, number, x, TD_NONE), TD_PUT_REPLACE);
}

/* For each position, `start` plus the sum of what `source` sends there, in int64. */
static td_tensor *counts(td_scope *s, const td_scatter *c, int64_t start, td_tensor *source)
{
    td_tensor *starts = td_constant(s, td_int(start), c->index, td_shape_of(c->input));
    return put(s, c, starts, source, TD_PUT_ADD);
}

static td_arg identity(td_put_mode mode, td_dtype dtype)
{
    if (mode == TD_PUT_ADD || mode == TD_PUT_MULTIPLY)
        return td_int(mode == TD_PUT_MULTIPLY);
    if (td_dtype_is_floating(dtype))
        return td_float(mode == TD_PUT_MAXIMUM ? -INFINITY : INFINITY);
    return td_int(mode == TD_PUT_MAXIMUM ? INT64_MIN : INT64_MAX);
}

static td_tensor *reduced(td_scope *s, td_scatter c, td_put_mode mode, bool include_self)
{
    if (!include_self)
        c.input = overwritten(s, &c, c.input, identity(mode, c.input->dtype));
    return put(s, &c, c.input, c.source, mode);
}

/* The arguments of `reduce_along`. */
enum {
    INPUT,
    DIM,
    INDEX,
    SOURCE,
    MODE,
    INCLUDE_SELF
};

static td_scatter scatter_in(const td_arg *args)
{
    return (td_scatter){args[INPUT].tensor, args[INDEX].tensor, args[SOURCE].tensor,
                        (int)args[DIM].integer};
}

static td_tensor *reduce_along(td_scope *s, td_application *app)
{
    const td_arg *args = app->args;
    return reduced(s, scatter_in(args), (td_put_mode)args[MODE].integer,
                   args[INCLUDE_SELF].integer);
}

/* The product is divided by each factor, but for a lone zero it is taken again without that. */
static td_tensor *by_factor(td_scope *s, const td_application *app, td_tensor *gradient)
{
    td_scatter c = scatter_in(app->args), without = c;
    td_tensor *zero = td_do(s, "eq", c.source, 0);
    td_tensor *alone =
        td_do(s, "logical_and", zero, td_do(s, "eq", take(s, &c, counts(s, &c, 0, zero)), 1));
    without.source = td_where(s, alone, 1, c.source);
    td_tensor *others = reduced(s, without, TD_PUT_MULTIPLY, app->args[INCLUDE_SELF].integer);
    td_tensor *quotient = td_div(s, take(s, &c, td_mul(s, gradient, app->results[0])),
                                 td_where(s, zero, 1, c.source));
    return td_where(s, alone, take(s, &c, td_mul(s, gradient, others)), quotient);
}

/* Ties share the gradient. As in PyTorch, the input's element counts among them even without
 * include_self. */
static void reduce_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_scatter c = scatter_in(app->args);
    td_tensor *result = app->results[0], *by_input;
    if (app->args[MODE].integer == TD_PUT_MULTIPLY) {
        td_give(g, SOURCE, by_factor(s, app, g->of[0]));
        td_tensor *ones = td_constant(s, td_int(1), result, td_shape_of(result));
        by_input = td_mul(s, g->of[0], put(s, &c, ones, c.source, TD_PUT_MULTIPLY));
    } else {
        td_tensor *input_ties = td_do(s, "eq", c.input, result);
        td_tensor *source_ties = td_do(s, "eq", c.source, take(s, &c, result));
        td_tensor *share =
            td_div(s, g->of[0], td_add(s, counts(s, &c, 0, source_ties), input_ties));
        td_give(g, SOURCE, td_mul(s, take(s, &c, share), source_ties));
        by_input = td_mul(s, share, input_ties);
    }
    bool include_self = app->args[INCLUDE_SELF].integer;
    td_give(g, INPUT, include_self ? by_input : overwritten(s, &c, by_input, td_int(0)));
}

static td_tensor *mean_of(td_scope *s, const td_scatter *c, td_tensor *sum, td_dtype dtype,
                          bool include_self)
{
    td_tensor *one = td_constant(s, td_int(1), c->index, TD_NONE);
    td_tensor *count = td_do(s, "clamp", counts(s, c, include_self, one), 1);
    if (td_dtype_is_floating(dtype))
        return td_div(s, sum, count);
    return td_do(s, "floor_divide", td_cast(s, sum, dtype), count);
}

static td_tensor *scatter_reduce(td_scope *s, td_application *app)
{
    const td_tensor *given = app->args[0].tensor;
    int choice = td_choice(s, "reduce", app->args[4].string, "sum|mean|prod|amax|amin");
    bool include_self = app->args[5].integer;
    td_scatter c = td_scatter_of(s, app);
    c.input = td_widen(s, c.input);
    c.source = td_widen(s, c.source);
    td_tensor *result = modes[choice] == TD_PUT_ADD
                            ? reduced(s, c, TD_PUT_ADD, include_self)
                            : td_do(s, "reduce_along", c.input, c.dim, c.index, c.source,
                                    modes[choice], include_self);
    if (choice == MEAN)
        result = mean_of(s, &c, result, given->dtype, include_self);
    return td_do(s, "reshape", td_cast(s, result, given->dtype), td_shape_of(given));
}

static const td_op ops[] = {
    {.name = "scatter_reduce",
     .schema = "(Tensor input, int dim, LongTensor index, Tensor src, str reduce, *, "
               "bool include_self=True) -> Tensor",
     .summary =
         "As scatter, but what meets is combined by 'sum', 'prod', 'mean', 'amax' or 'amin'.",
     .compose = scatter_reduce,
     .work = td_work_inputs,
     .samples = "f[3,4] 0 i3[4,3] f[4,4] sum include_self=false; f[3] 0 i2[4] f[4] prod;"
                "f[3] 0 i2[3] f[3] prod include_self=false; f[2,3] 1 i3[2,4] f[2,4] amax;"
                "f[4] -1 i3[5] f[5] amin include_self=false; f[] 0 i1[] f[] amax;"
                "f[3] 0 [0,2] f[2] mean include_self=false; f[2] 0 i2[0] f[1] amin"},
    {.name = "reduce_along",
     .schema = "(Tensor input, int dim, LongTensor index, Tensor source, int mode, "
               "bool include_self) -> Tensor",
     .infer = reduce_along,
     .backward = reduce_backward,
     .saves = TD_SAVE(INPUT) | TD_SAVE(INDEX) | TD_SAVE(SOURCE) | TD_SAVE_RESULTS,
     .work = td_work_inputs},
};

TD_OP_TABLE(scatter_reduce, "Indexing", ops);
