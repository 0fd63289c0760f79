/* Pointwise ops of three or more inputs. */
#include <math.h>

#include "daemon/ops/pointwise.h"

/* A bare number that is to become an element has to fit. */
static void check_number(td_scope *s, const char *what, const td_tensor *operand, td_dtype dtype)
{
    if (!operand || operand->role != TD_ROLE_NUMBER)
        return;
    td_arg number = td_item(operand);
    td_check_fits(s, what, &number, dtype);
}

static td_tensor *where_infer(td_scope *s, td_application *app)
{
    td_tensor *condition = app->args[0].tensor;
    TD_REQUIRE(s, condition->dtype == TD_BOOL || condition->dtype == TD_UINT8,
               "condition must be bool, not %s", td_dtype_name(condition->dtype));
    app->args[0].tensor = td_cast(s, condition, TD_BOOL);
    td_dtype dtype = td_pointwise_dtype(app);
    if (!td_dtype_is_floating(dtype)) {
        check_number(s, "input", app->args[1].tensor, dtype);
        check_number(s, "other", app->args[2].tensor, dtype);
    }
    return td_pointwise_infer(s, app);
}

static void where_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 1, td_map(s, where, app->args[0], g->of[0], 0));
    td_give(g, 2, td_map(s, where, app->args[0], 0, g->of[0]));
}

static td_tensor *where_indices(td_scope *s, td_application *app)
{
    td_results indices = td_do_all(s, "nonzero", app->args[0], TD_KEY("as_tuple", td_bool(true)));
    for (size_t i = 0; i < indices.count; i++)
        td_yield(s, app, indices.at[i]);
    return NULL;
}

static td_tensor *masked_fill(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor;
    td_tensor *mask = app->args[1].tensor;
    td_tensor *value = app->args[2].tensor;
    TD_REQUIRE(s, mask->dtype == TD_BOOL, "mask must be bool, not %s", td_dtype_name(mask->dtype));
    TD_REQUIRE(s, value->rank == 0, "value must be 0-d, not of shape %s", TD_SHAPE(value));
    check_number(s, "value", value, input->dtype);
    return td_where(s, mask, td_move(s, value, input->dtype, input->device), input);
}

static bool is_negative_number(const td_tensor *bound)
{
    return bound && bound->role == TD_ROLE_NUMBER && td_item(bound).real < 0;
}

static td_tensor *clamp_infer(td_scope *s, td_application *app)
{
    td_arg *bounds = &app->args[1];
    TD_REQUIRE(s, bounds[0].tensor || bounds[1].tensor, "it needs min or max");
    td_dtype dtype = td_pointwise_dtype(app);
    check_number(s, "min", bounds[0].tensor, dtype);
    check_number(s, "max", bounds[1].tensor, dtype);
    bool floating = td_dtype_is_floating(dtype);
    /* A negative number would wrap, and become a large bound. */
    bool is_unsigned = td_traits(dtype)->kind == TD_KIND_UNSIGNED;
    if (is_unsigned && is_negative_number(bounds[0].tensor))
        bounds[0] = TD_NONE;
    TD_REQUIRE(s, !is_unsigned || !is_negative_number(bounds[1].tensor),
               "max %.0f does not fit in %s", td_item(bounds[1].tensor).real, td_dtype_name(dtype));
    if (!bounds[0].tensor)
        bounds[0] = floating ? td_float(-INFINITY) : td_int(INT64_MIN);
    if (!bounds[1].tensor)
        bounds[1] = floating ? td_float(INFINITY) : td_int(INT64_MAX);
    return td_pointwise_infer(s, app);
}

static void clamp_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    static const td_formula slopes[] = {TD_FORMULA_clamp_by_input, TD_FORMULA_clamp_by_min,
                                        TD_FORMULA_clamp_by_max};
    const td_arg *args = app->args;
    for (size_t i = 0; i < TD_COUNT(slopes); i++)
        td_give(g, i, td_map_formula(s, slopes[i], TD_ARGS(g->of[0], args[0], args[1], args[2])));
}

static td_tensor *lerp_infer(td_scope *s, td_application *app)
{
    td_check_floating(s, "input", app->args[0].tensor->dtype);
    td_check_same_dtype(s, app->args[0].tensor, app->args[1].tensor);
    if (app->args[2].tensor->rank > 0)
        td_check_same_dtype(s, app->args[0].tensor, app->args[2].tensor);
    return td_pointwise_infer(s, app);
}

static void lerp_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *args = app->args;
    td_give(g, 0, td_map(s, addcmul, g->of[0], g->of[0], args[2], -1));
    td_give(g, 1, td_mul(s, g->of[0], args[2]));
    td_give(g, 2, td_mul(s, g->of[0], td_sub(s, args[1], args[0])));
}

static td_tensor *addcmul_infer(td_scope *s, td_application *app)
{
    td_dtype dtype = td_pointwise_dtype(app);
    td_check_fits(s, "value", &app->args[3],
                  td_dtype_is_floating(dtype) ? td_compute_dtype(dtype) : dtype);
    return td_pointwise_infer(s, app);
}

static void addcmul_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, g->of[0]);
    td_give(g, 1, td_map(s, addcmul, 0, app->args[2], g->of[0], app->args[3]));
    td_give(g, 2, td_map(s, addcmul, 0, app->args[1], g->of[0], app->args[3]));
}

static td_tensor *addcdiv_infer(td_scope *s, td_application *app)
{
    TD_REQUIRE(s,
               td_dtype_is_floating(app->args[1].tensor->dtype) ||
                   td_dtype_is_floating(app->args[2].tensor->dtype),
               "tensor1 or tensor2 must be floating point");
    return addcmul_infer(s, app);
}

static void addcdiv_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *args = app->args;
    td_give(g, 0, g->of[0]);
    td_give(g, 1, td_map(s, addcdiv, 0, g->of[0], args[2], args[3]));
    td_give(g, 2, td_map(s, div_by_divisor, td_mul(s, g->of[0], args[3]), args[1], args[2]));
}

static td_tensor *isclose_infer(td_scope *s, td_application *app)
{
    td_arg *args = app->args;
    td_check_same_dtype(s, args[0].tensor, args[1].tensor);
    TD_REQUIRE(s, args[2].real >= 0 && args[3].real >= 0,
               "rtol and atol must be at least 0, not %g and %g", args[2].real, args[3].real);
    /* In float32, large integers that differ would be equal. */
    if (!td_dtype_is_floating(args[0].tensor->dtype))
        for (size_t i = 0; i < 2; i++)
            args[i].tensor = td_cast(s, args[i].tensor, TD_FLOAT64);
    return td_pointwise_infer(s, app);
}

#define SCALED_TERM "(Tensor input, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor"

static const td_op ops[] = {
    {.name = "where",
     .schema = "(BoolTensor condition, Tensor|Scalar input, Tensor|Scalar other) -> Tensor",
     .summary =
         "Picks input where the condition holds and other elsewhere, or lists where it holds.",
     TD_POINTWISE_WITH(where_infer, where, 0),
     .backward = where_backward,
     .saves = TD_SAVE(0),
     .samples = "b[2,3] f[2,3] f[2,3]; b[4,1] f[3] f[]; b[5] f[5] 0; b[5] 1 2.5"},
    {.name = "where",
     .schema = "(Tensor condition) -> Tensor[]",
     .compose = where_indices,
     .constant = true},
    {.name = "masked_fill",
     .schema = "(Tensor input, BoolTensor mask, Tensor|Scalar value) -> Tensor",
     .summary = "Puts a value where the mask holds.",
     .compose = masked_fill,
     .work = td_work_broadcast,
     .samples = "f[2,3] b[3] 7; f[3] b[2,3] f[]"},
    {.name = "clamp",
     .schema = "(Tensor input, Tensor|Scalar? min=None, Tensor|Scalar? max=None) -> Tensor",
     .summary = "Keeps each element between min and max.",
     TD_POINTWISE_WITH(clamp_infer, clamp, 0),
     .backward = clamp_backward,
     .saves = TD_SAVE(0) | TD_SAVE(1) | TD_SAVE(2),
     .samples = "f[9] -1 1; f[9] 0; f[9] max=0.5; f[3,4] f[4] f[3,1]; f[6] null f[6]"},
    {.name = "lerp",
     .schema = "(Tensor input, Tensor end, Tensor|Scalar weight) -> Tensor",
     .summary = "input + weight * (end - input).",
     TD_POINTWISE_WITH(lerp_infer, lerp, 0),
     .backward = lerp_backward,
     .saves_for = {TD_SAVE(2), TD_SAVE(2), TD_SAVE(0) | TD_SAVE(1)},
     .samples = "f[2,3] f[3] 0.25; f[2,3] f[2,3] u[2,3]"},
    {.name = "addcmul",
     .schema = SCALED_TERM,
     .summary = "input + value * tensor1 * tensor2.",
     TD_POINTWISE_WITH(addcmul_infer, addcmul, TD_NO_BOOLS),
     .backward = addcmul_backward,
     .saves_for = {0, TD_SAVE(2), TD_SAVE(1)},
     .samples = "f[2,3] f[3] f[2,1]; f[3] f[3] f[3] value=2"},
    {.name = "addcdiv",
     .schema = SCALED_TERM,
     .summary = "input + value * tensor1 / tensor2.",
     TD_POINTWISE_WITH(addcdiv_infer, addcdiv, 0),
     .backward = addcdiv_backward,
     .saves_for = {0, TD_SAVE(2), TD_SAVE(1) | TD_SAVE(2)},
     .samples = "f[2,3] f[3] p[2,1]; f[3] f[3] p[3] value=0.5"},
    {.name = "isclose",
     .schema = "(Tensor input, Tensor other, float rtol=1e-05, float atol=1e-08, bool "
               "equal_nan=False) -> Tensor",
     .summary = "Whether input is within atol + rtol * abs(other) of other.",
     TD_POINTWISE_WITH(isclose_infer, isclose, TD_GIVES_BOOL),
     .samples = "f[4] f[4]; f[3,4] f[4] 0.3 0.5"},
};
TD_OP_TABLE(ternary, "More inputs", ops);
