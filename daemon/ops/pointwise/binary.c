/* Arithmetic on two tensors. */
#include <inttypes.h>

#include "daemon/ops/pointwise.h"

static td_tensor *add_infer(td_scope *s, td_application *app)
{
    td_dtype dtype = td_pointwise_dtype(app);
    const td_arg *alpha = &app->args[2];
    TD_REQUIRE(s, alpha->kind != TD_ARG_BOOL || dtype == TD_BOOL,
               "alpha is a bool, but the result is %s", td_dtype_name(dtype));
    td_check_factor(s, "alpha", alpha, dtype);
    if (dtype == TD_BOOL)
        app->args[2] = td_bool(alpha->integer);
    return td_pointwise_infer(s, app);
}

static td_tensor *sub_infer(td_scope *s, td_application *app)
{
    TD_REQUIRE(s, app->args[0].tensor->dtype != TD_BOOL && app->args[1].tensor->dtype != TD_BOOL,
               "bools cannot be subtracted: use logical_xor or logical_not");
    return add_infer(s, app);
}

static td_tensor *scaled(td_scope *s, td_tensor *x, double factor)
{
    return factor == 1 ? x : td_mul(s, x, factor);
}

static void add_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, g->of[0]);
    td_give(g, 1, scaled(s, g->of[0], app->args[2].real));
}

static void sub_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, g->of[0]);
    td_give(g, 1, scaled(s, g->of[0], -app->args[2].real));
}

static void mul_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_map(s, mul, g->of[0], app->args[1]));
    td_give(g, 1, td_map(s, mul, g->of[0], app->args[0]));
}

static void div_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_map(s, div, g->of[0], app->args[1]));
    td_give(g, 1, td_map(s, div_by_divisor, g->of[0], app->args[0], app->args[1]));
}

static td_tensor *div_rounded(td_scope *s, td_application *app)
{
    const char *mode = app->args[2].string;
    if (!mode)
        return td_div(s, app->args[0], app->args[1]);
    bool floors = td_choice(s, "rounding_mode", mode, "trunc|floor");
    return td_do(s, floors ? "floor_divide" : "trunc_divide", app->args[0], app->args[1]);
}

/* For both remainders, each with the division that it goes with. */
static void remainder_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_pointwise *how = app->op->data;
    td_give(g, 0, g->of[0]);
    td_give(g, 1, td_mul(s, td_map(s, neg, g->of[0]), td_map_formula(s, how->slope, 2, app->args)));
}

static td_tensor *power(td_scope *s, td_application *app)
{
    static const struct {
        double exponent;
        const char *op;
    } shortcuts[] = {
        {2, "squared"}, {3, "cubed"}, {0.5, "sqrt"}, {-0.5, "rsqrt"}, {-1, "reciprocal"}};

    td_tensor *base = app->args[0].tensor;
    td_tensor *exponent = app->args[1].tensor;
    td_dtype dtype = td_result_type(2, (td_tensor *[]){base, exponent});
    if (exponent->role != TD_ROLE_NUMBER) {
        TD_REQUIRE(s, dtype != TD_BOOL, "it takes numeric tensors, not bool");
        return td_do(s, "power", base, exponent);
    }
    td_arg number = td_item(exponent);
    bool floating = td_dtype_is_floating(dtype);
    TD_REQUIRE(s, floating || number.integer >= 0,
               "an integer tensor cannot be raised to the negative power %" PRId64, number.integer);
    td_check_factor(s, "exponent", &number, dtype);
    for (size_t i = 0; floating && i < TD_COUNT(shortcuts); i++)
        if (number.real == shortcuts[i].exponent)
            return td_do(s, shortcuts[i].op, td_cast(s, base, dtype));
    return td_do(s, "power", base, exponent);
}

static void power_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *args = app->args;
    td_give(g, 0, td_map(s, pow_by_base, g->of[0], args[0], args[1]));
    td_give(g, 1, td_map(s, pow_by_exponent, g->of[0], args[0], args[1], app->results[0]));
}

static void atan2_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_map(s, atan2_by_first, g->of[0], app->args[0], app->args[1], 1));
    td_give(g, 1, td_map(s, atan2_by_first, g->of[0], app->args[1], app->args[0], -1));
}

static void logaddexp_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, td_map(s, logaddexp_by_first, g->of[0], app->args[0], app->args[1]));
    td_give(g, 1, td_map(s, logaddexp_by_first, g->of[0], app->args[1], app->args[0]));
}

static void xlogy_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_tensor *x = app->args[0].tensor, *y = app->args[1].tensor;
    if (td_wants(g, 0)) {
        td_tensor *flat = td_do(s, "logical_and", td_do(s, "eq", x, 0), td_do(s, "le", y, 0));
        td_give(g, 0, td_where(s, flat, 0, td_map(s, xlogy, g->of[0], y)));
    }
    td_give(g, 1, td_div(s, td_mul(s, g->of[0], x), y));
}

/* At a tie each side gets half. */
static void extreme_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    size_t least = ((const td_pointwise *)app->op->data)->formula == TD_FORMULA_minimum;
    td_give(g, least, td_map(s, unless_less, g->of[0], app->args[0], app->args[1]));
    td_give(g, 1 - least, td_map(s, unless_less, g->of[0], app->args[1], app->args[0]));
}

#define OPERANDS "(Tensor|Scalar input, Tensor|Scalar other"
#define PAIRS "f[2,3] f[2,3]; f[2,1,3] f[4,1]; f[] f[3]; f[0] f[]; f[3] 1.5; 2 f[3]"
#define QUOTIENTS "f[2,3] p[2,3]; f[2,1,3] p[4,1]; f[0] p[]; f[3] 0.7; 3 p[3]"
#define BOTH (TD_SAVE(0) | TD_SAVE(1))

static const td_op ops[] = {
    {.name = "add",
     .schema = OPERANDS ", *, Scalar alpha=1) -> Tensor",
     .summary = "input + alpha * other.",
     TD_POINTWISE_WITH(add_infer, add, 0),
     .backward = add_backward,
     .samples = PAIRS "; f[3] f[3] alpha=2"},
    {.name = "sub",
     .schema = OPERANDS ", *, Scalar alpha=1) -> Tensor",
     .summary = "input - alpha * other.",
     TD_POINTWISE_WITH(sub_infer, sub, 0),
     .backward = sub_backward,
     .samples = PAIRS "; f[3] f[3] alpha=2"},
    {.name = "mul",
     .schema = OPERANDS ") -> Tensor",
     .summary = "The product.",
     TD_POINTWISE(mul, 0),
     .backward = mul_backward,
     .saves_for = {TD_SAVE(1), TD_SAVE(0)},
     .samples = PAIRS},
    {.name = "div",
     .schema = OPERANDS ") -> Tensor",
     .summary = "The quotient, which rounding_mode can round with 'floor' or 'trunc'.",
     TD_POINTWISE(div, TD_TO_FLOATING),
     .backward = div_backward,
     .saves_for = {TD_SAVE(1), BOTH},
     .samples = QUOTIENTS},
    {.name = "div",
     .schema = OPERANDS ", *, str? rounding_mode) -> Tensor",
     .compose = div_rounded,
     .work = td_work_broadcast,
     .samples = "f[5] 0.7 rounding_mode=floor; f[5] p[5] rounding_mode=trunc; f[2] p[2] "
                "rounding_mode=null"},
    {.name = "trunc_divide",
     .schema = OPERANDS ") -> Tensor",
     TD_POINTWISE(trunc_divide, TD_NO_BOOLS | TD_DIVIDES),
     .backward = td_flat_backward},
    {.name = "floor_divide",
     .schema = OPERANDS ") -> Tensor",
     .summary = "The quotient, rounded down.",
     TD_POINTWISE(floor_divide, TD_NO_BOOLS | TD_DIVIDES),
     .backward = td_flat_backward,
     .samples = QUOTIENTS},
    {.name = "remainder",
     .schema = OPERANDS ") -> Tensor",
     .summary = "The remainder, with the sign of the divisor.",
     TD_POINTWISE(remainder, TD_NO_BOOLS | TD_DIVIDES, TD_FORMULA_floor_divide),
     .backward = remainder_backward,
     .saves_for = {0, BOTH},
     .samples = QUOTIENTS},
    {.name = "fmod",
     .schema = OPERANDS ") -> Tensor",
     .summary = "The remainder, with the sign of the dividend.",
     TD_POINTWISE(fmod, TD_NO_BOOLS | TD_DIVIDES, TD_FORMULA_trunc_divide),
     .backward = remainder_backward,
     .saves_for = {0, BOTH},
     .samples = QUOTIENTS},
    {.name = "pow",
     .schema = "(Tensor|Scalar input, Tensor|Scalar exponent) -> Tensor",
     .summary = "Raises input to a power.",
     .compose = power,
     .work = td_work_broadcast,
     .samples =
         "p[2,3] p[3]; 2 p[3]; f[3] 0; f[3] 2; f[3] 3; p[3] 0.5; p[3] -0.5; p[3] -1; p[3] 1.5"},
    {.name = "power",
     .schema = OPERANDS ") -> Tensor",
     TD_POINTWISE(pow, 0),
     .backward = power_backward,
     .saves = BOTH,
     .saves_for = {0, TD_SAVE_RESULTS}},
    {.name = "atan2",
     .schema = OPERANDS ") -> Tensor",
     .summary = "The angle of the point (other, input).",
     TD_POINTWISE(atan2, TD_TO_FLOATING),
     .backward = atan2_backward,
     .saves = BOTH,
     .samples = PAIRS},
    {.name = "logaddexp",
     .schema = OPERANDS ") -> Tensor",
     .summary = "log(exp(input) + exp(other)), without overflow.",
     TD_POINTWISE(logaddexp, TD_ONLY_FLOATS),
     .backward = logaddexp_backward,
     .saves = BOTH,
     .samples = PAIRS},
    {.name = "xlogy",
     .schema = OPERANDS ") -> Tensor",
     .summary = "input * log(other), and 0 where input is 0.",
     TD_POINTWISE(xlogy, TD_TO_FLOATING),
     .backward = xlogy_backward,
     .saves = BOTH,
     .samples = QUOTIENTS},
    {.name = "maximum",
     .schema = OPERANDS ") -> Tensor",
     .summary = "The greater of each pair, or NaN if either is.",
     TD_POINTWISE(maximum, 0),
     .backward = extreme_backward,
     .saves = BOTH,
     .samples = PAIRS},
    {.name = "minimum",
     .schema = OPERANDS ") -> Tensor",
     .summary = "The lesser of each pair, or NaN if either is.",
     TD_POINTWISE(minimum, 0),
     .backward = extreme_backward,
     .saves = BOTH,
     .samples = PAIRS},
};
TD_OP_TABLE(binary, "Two inputs", ops);
