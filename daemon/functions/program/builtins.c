#include "daemon/functions/program/builtins.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/ops/basic.h"
#include "daemon/ops/peek.h"
#include "daemon/store/tree.h"

#define ANY_NUMBER SIZE_MAX

typedef struct builtin_call {
    const td_builtin *builtin;
    td_runtime *runtime;
    const td_value *at;
    size_t count;
    td_value result;
} builtin_call;

struct td_builtin {
    const char *name;
    size_t arity;
    td_status (*run)(builtin_call *call, td_error *err);

    /* For arithmetic. The first gives false where Python's result is no 64-bit integer. */
    bool (*on_integers)(int64_t a, int64_t b, int64_t *result);
    double (*on_reals)(double a, double b);
    td_value_kind gives; /* TD_VALUE_NONE for the kind of the operands */
};

static bool is_number(const td_value *value)
{
    return value->kind >= TD_VALUE_BOOL && value->kind <= TD_VALUE_FLOAT;
}

static int64_t integer_of(const td_value *value)
{
    return value->kind == TD_VALUE_BOOL ? value->boolean : value->integer;
}

static double real_of(const td_value *value)
{
    return value->kind == TD_VALUE_FLOAT ? value->real : (double)integer_of(value);
}

bool td_value_is_true(const td_value *value)
{
    return is_number(value) && real_of(value) != 0;
}

td_value_kind td_number_kind(const char *type)
{
    return strcmp(type, "int") == 0     ? TD_VALUE_INT
           : strcmp(type, "float") == 0 ? TD_VALUE_FLOAT
           : strcmp(type, "truth") == 0 ? TD_VALUE_BOOL
                                        : TD_VALUE_NONE;
}

/* ---- Arithmetic */

static bool divides(int64_t a, int64_t b)
{
    return b != 0 && !(a == INT64_MIN && b == -1);
}

static bool rounds_down(int64_t a, int64_t b)
{
    return a % b != 0 && (a < 0) != (b < 0);
}

static bool power(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2) {
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return false;
    }
    return exponent == 0;
}

static double modulo(double a, double b)
{
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

#define ON_INTEGERS(name, fits)                                   \
    static bool name##_integers(int64_t a, int64_t b, int64_t *r) \
    {                                                             \
        return (fits);                                            \
    }
#define ON_REALS(name, formula)                    \
    static double name##_reals(double a, double b) \
    {                                              \
        return (formula);                          \
    }
#define ON_BOTH(name, formula) ON_INTEGERS(name, (*r = (formula), true)) ON_REALS(name, formula)

/* clang-format off */
ON_INTEGERS(add, !__builtin_add_overflow(a, b, r))
ON_INTEGERS(sub, !__builtin_sub_overflow(a, b, r))
ON_INTEGERS(mul, !__builtin_mul_overflow(a, b, r))
ON_INTEGERS(floordiv, divides(a, b) && (*r = a / b - rounds_down(a, b), true))
ON_INTEGERS(mod, divides(a, b) && (*r = a % b + (rounds_down(a, b) ? b : 0), true))
ON_INTEGERS(pow, power(a, b, r))
ON_INTEGERS(lshift, b >= 0 && b < 63 && !__builtin_mul_overflow(a, INT64_C(1) << b, r))
ON_INTEGERS(rshift, b >= 0 && (*r = a >> TD_MIN(b, 63), true))
ON_INTEGERS(and, (*r = a & b, true))
ON_INTEGERS(or, (*r = a | b, true))
ON_INTEGERS(xor, (*r = a ^ b, true))
ON_INTEGERS(neg, !__builtin_sub_overflow(0, a, r))
ON_INTEGERS(abs, !__builtin_mul_overflow(a, a < 0 ? -1 : 1, r))
ON_INTEGERS(same, (*r = a, true))
ON_REALS(add, a + b) ON_REALS(sub, a - b) ON_REALS(mul, a * b) ON_REALS(truediv, a / b)
ON_REALS(floordiv, round((a - modulo(a, b)) / b)) ON_REALS(mod, modulo(a, b))
ON_REALS(pow, pow(a, b)) ON_REALS(neg, -a) ON_REALS(abs, fabs(a)) ON_REALS(floor, floor(a))
ON_REALS(ceil, ceil(a)) ON_REALS(trunc, trunc(a)) ON_REALS(round, nearbyint(a))
ON_REALS(float, a) ON_REALS(sqrt, sqrt(a)) ON_REALS(log2, log2(a))
ON_BOTH(min, b < a ? b : a) ON_BOTH(max, b > a ? b : a) ON_BOTH(not, a == 0)
ON_BOTH(eq, a == b) ON_BOTH(ne, a != b) ON_BOTH(lt, a < b) ON_BOTH(le, a <= b)
ON_BOTH(gt, a > b) ON_BOTH(ge, a >= b)
    /* clang-format on */

    static td_status compute(builtin_call *call, td_error *err)
{
    const td_builtin *builtin = call->builtin;
    const td_value *a = call->at, *b = &call->at[call->count - 1];
    td_value_kind kind = TD_MAX(a->kind, b->kind);
    if (!is_number(a) || !is_number(b) || (kind == TD_VALUE_FLOAT && !builtin->on_reals))
        return td_fail(err, TD_INVALID, "%s cannot take operands of these kinds", builtin->name);
    bool is_logic = !builtin->on_reals && kind == TD_VALUE_BOOL;
    bool is_fraction = builtin->on_integers == pow_integers && real_of(b) < 0;
    int64_t whole = 0;
    bool fits = true;
    if (!builtin->on_reals || (kind != TD_VALUE_FLOAT && builtin->on_integers && !is_fraction)) {
        fits = builtin->on_integers(integer_of(a), integer_of(b), &whole);
    } else {
        double real = builtin->on_reals(real_of(a), real_of(b));
        if (!builtin->gives) {
            call->result = (td_value){TD_VALUE_FLOAT, .real = real};
            fits = isfinite(real) || !isfinite(real_of(a)) || !isfinite(real_of(b));
        } else if ((fits = fabs(real) < 0x1p63)) {
            whole = (int64_t)real;
        }
    }
    if (!fits)
        return td_fail(err, TD_INVALID, "%s of %g and %g is undefined or too large",
                       builtin->name + 1, real_of(a), real_of(b));
    if (!call->result.kind)
        call->result = builtin->gives == TD_VALUE_BOOL || is_logic ? td_tree_boolean(whole != 0)
                                                                   : td_tree_integer(whole);
    return TD_OK;
}

/* ---- The others */

static td_status pass_on(builtin_call *call, td_error *err)
{
    call->result = call->at[call->count == 1 ? 0 : td_value_is_true(call->at) ? 1 : 2];
    if (call->result.kind > TD_VALUE_FLOAT && call->result.kind != TD_VALUE_TENSOR)
        return td_fail(err, TD_INVALID, "%s takes tensors and numbers", call->builtin->name);
    return TD_OK;
}

static td_status expect_tensor(const builtin_call *call, td_error *err)
{
    if (call->at->kind != TD_VALUE_TENSOR)
        return td_fail(err, TD_INVALID, "%s takes a tensor", call->builtin->name);
    return TD_OK;
}

static td_status size(builtin_call *call, td_error *err)
{
    TD_TRY(expect_tensor(call, err));
    const td_tensor *tensor = call->at->tensor;
    int64_t dim = call->at[1].kind == TD_VALUE_INT ? call->at[1].integer : TD_MAX_RANK;
    if (dim < -tensor->rank || dim >= tensor->rank)
        return td_fail(err, TD_INVALID, "a tensor of shape %s has no such dimension",
                       TD_SHAPE(tensor));
    call->result = td_tree_integer(tensor->shape[dim < 0 ? dim + tensor->rank : dim]);
    return TD_OK;
}

static td_status numel(builtin_call *call, td_error *err)
{
    TD_TRY(expect_tensor(call, err));
    call->result = td_tree_integer(call->at->tensor->count);
    return TD_OK;
}

static td_status item(builtin_call *call, td_error *err)
{
    TD_TRY(expect_tensor(call, err));
    if (call->at->tensor->count != 1)
        return td_fail(err, TD_INVALID, "item: a tensor of shape %s is not one number",
                       TD_SHAPE(call->at->tensor));
    TD_AUTO_TENSOR td_tensor *on_host = NULL;
    TD_TRY(td_basic_pack(call->runtime, call->at->tensor, &on_host, err));
    call->result = td_tensor_element(on_host, 0);
    return TD_OK;
}

static td_status require(builtin_call *call, td_error *err)
{
    if (td_value_is_true(call->at))
        return TD_OK;
    td_error_set(err, TD_INVALID, "%s",
                 call->count > 1 ? "" : "a condition of the export is false");
    for (const td_value *word = call->at + 1; word < call->at + call->count; word++) {
        if (word->kind == TD_VALUE_STRING)
            td_error_set(err, TD_INVALID, "%s%s", err->message, word->string);
        else if (word->kind == TD_VALUE_FLOAT)
            td_error_set(err, TD_INVALID, "%s%g", err->message, word->real);
        else if (is_number(word))
            td_error_set(err, TD_INVALID, "%s%" PRId64, err->message, integer_of(word));
    }
    return TD_INVALID;
}

#define BOTH(name, arity) "$" #name, arity, compute, name##_integers, name##_reals
#define INTEGERS(name) "$" #name, 2, compute, name##_integers
#define REALS(name, arity) "$" #name, arity, compute, NULL, name##_reals
#define ROUNDING(name) "$" #name, 1, compute, same_integers, name##_reals, TD_VALUE_INT
#define COMPARISON(name) BOTH(name, 2), TD_VALUE_BOOL

/* clang-format off */
static const td_builtin builtins[] = {
    {"$same", 1, pass_on}, {"$choose", 3, pass_on}, {"$require", ANY_NUMBER, require},
    {"$size", 2, size}, {"$numel", 1, numel}, {"$item", 1, item},
    {BOTH(add, 2)}, {BOTH(sub, 2)}, {BOTH(mul, 2)}, {BOTH(floordiv, 2)}, {BOTH(mod, 2)},
    {BOTH(pow, 2)}, {BOTH(min, 2)}, {BOTH(max, 2)}, {BOTH(neg, 1)}, {BOTH(abs, 1)},
    {INTEGERS(lshift)}, {INTEGERS(rshift)}, {INTEGERS(and)}, {INTEGERS(or)}, {INTEGERS(xor)},
    {REALS(truediv, 2)}, {REALS(float, 1)}, {REALS(sqrt, 1)}, {REALS(log2, 1)},
    {ROUNDING(floor)}, {ROUNDING(ceil)}, {ROUNDING(trunc)}, {ROUNDING(round)},
    {COMPARISON(eq)}, {COMPARISON(ne)}, {COMPARISON(lt)}, {COMPARISON(le)}, {COMPARISON(gt)},
    {COMPARISON(ge)}, {BOTH(not, 1), TD_VALUE_BOOL},
};
/* clang-format on */

const td_builtin *td_builtin_find(const char *name)
{
    for (size_t i = 0; *name == '$' && i < TD_COUNT(builtins); i++) {
        if (strcmp(name, builtins[i].name) == 0)
            return &builtins[i];
    }
    return NULL;
}

bool td_builtin_fits(const td_builtin *builtin, size_t arguments, size_t results)
{
    return builtin->arity == ANY_NUMBER ? arguments >= 1 && results == 0
                                        : arguments == builtin->arity && results == 1;
}

td_status td_builtin_run(const td_builtin *builtin, td_runtime *runtime, const td_value *arguments,
                         td_value *result, td_error *err)
{
    builtin_call call = {builtin, runtime, arguments->items, arguments->count};
    TD_TRY(builtin->run(&call, err));
    *result = call.result;
    result->key = NULL;
    return TD_OK;
}
