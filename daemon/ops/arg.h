/* Arguments as ops see them and pass them on. An argument borrows all that it points to. */
#pragma once

#include "daemon/tensor/tensor.h"

typedef enum td_arg_kind {
    TD_ARG_NONE,
    TD_ARG_BOOL,
    TD_ARG_INT,
    TD_ARG_FLOAT,
    TD_ARG_STRING,
    TD_ARG_DTYPE,
    TD_ARG_DEVICE,
    TD_ARG_TENSOR,
    TD_ARG_TENSORS,
    TD_ARG_INTS,
    TD_ARG_FLOATS,
    TD_ARG_SOME_INTS, /* `ints` with TD_NO_INT for each null; only `int?[N]` takes it */
} td_arg_kind;

#define TD_NO_INT INT64_MIN

/* In `none` every field is zero: NULL, TD_NO_DTYPE, an empty list. */
typedef struct td_arg {
    td_arg_kind kind;
    const char *key;
    int64_t integer; /* a bool or an int */
    double real;     /* any number, also a bool or an int */
    size_t count;    /* of a list */
    union {
        td_tensor *tensor;
        td_tensor *const *tensors;
        const int64_t *ints;
        const double *reals;
        const char *string;
        td_dtype dtype;
        td_device device;
    };
} td_arg;

#define TD_NONE ((td_arg){TD_ARG_NONE})

static inline td_arg td_bool(bool value)
{
    return (td_arg){TD_ARG_BOOL, .integer = value, .real = value};
}

static inline td_arg td_int(int64_t value)
{
    return (td_arg){TD_ARG_INT, .integer = value, .real = (double)value};
}

static inline td_arg td_float(double value)
{
    return (td_arg){TD_ARG_FLOAT, .real = value};
}

static inline td_arg td_ints(size_t count, const int64_t *ints)
{
    return (td_arg){TD_ARG_INTS, .count = count, .ints = ints};
}

static inline td_arg td_tensors(size_t count, td_tensor *const *tensors)
{
    return (td_arg){TD_ARG_TENSORS, .count = count, .tensors = tensors};
}

static inline td_arg td_shape_of(const td_tensor *tensor)
{
    return td_ints((size_t)tensor->rank, tensor->shape);
}

static inline td_arg td_dtype_arg(td_dtype dtype)
{
    return dtype == TD_NO_DTYPE ? TD_NONE : (td_arg){TD_ARG_DTYPE, .dtype = dtype};
}

static inline td_arg td_device_arg(td_device device)
{
    return (td_arg){TD_ARG_DEVICE, .device = device};
}

static inline td_arg td_string_arg(const char *string)
{
    return string ? (td_arg){TD_ARG_STRING, .string = string} : TD_NONE;
}

static inline td_arg td_tensor_arg(td_tensor *tensor)
{
    return tensor ? (td_arg){TD_ARG_TENSOR, .tensor = tensor} : TD_NONE;
}

static inline td_arg td_keyed(const char *key, td_arg arg)
{
    arg.key = key;
    return arg;
}

static inline td_arg td_same_arg(td_arg arg)
{
    return arg;
}

static inline bool td_arg_is_number(const td_arg *arg)
{
    return arg->kind == TD_ARG_BOOL || arg->kind == TD_ARG_INT || arg->kind == TD_ARG_FLOAT;
}

/* The tensors of an argument of any kind: none, one, or a list. */
static inline size_t td_arg_tensors(const td_arg *arg, td_tensor *const **tensors)
{
    *tensors = arg->kind == TD_ARG_TENSORS ? arg->tensors : &arg->tensor;
    return arg->kind == TD_ARG_TENSORS ? arg->count : arg->kind == TD_ARG_TENSOR;
}

#define TD_INTS(...) td_ints(TD_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
#define TD_TENSORS(...) \
    td_tensors(TD_COUNT(((td_tensor *[]){__VA_ARGS__})), (td_tensor *[]){__VA_ARGS__})

/* Makes an argument of a C value. To C, `true` and dtypes are ints: write td_bool() and
 * td_dtype_arg() for those. A NULL `td_tensor *` is none. */
/* clang-format off */
#define TD_ARG(value)                \
    _Generic((value),                \
        td_arg: td_same_arg,         \
        td_tensor *: td_tensor_arg,  \
        td_device: td_device_arg,    \
        char *: td_string_arg,       \
        const char *: td_string_arg, \
        bool: td_bool,               \
        float: td_float,             \
        double: td_float,            \
        default: td_int)(value)
/* clang-format on */

#define TD_KEY(key, value) td_keyed((key), TD_ARG(value))

/* Expands one to ten values into a count and an array of arguments. */
#define TD_ARGS(...) \
    TD_TALLY(__VA_ARGS__), ((const td_arg[]){TD_JOIN(TD_EACH_, TD_TALLY(__VA_ARGS__))(__VA_ARGS__)})

#define TD_JOIN(a, b) TD_JOIN_NOW(a, b)
#define TD_JOIN_NOW(a, b) a##b
#define TD_TALLY(...) TD_ELEVENTH(__VA_ARGS__, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define TD_ELEVENTH(a, b, c, d, e, f, g, h, i, j, k, ...) k
#define TD_EACH_1(a) TD_ARG(a)
#define TD_EACH_2(a, ...) TD_ARG(a), TD_EACH_1(__VA_ARGS__)
#define TD_EACH_3(a, ...) TD_ARG(a), TD_EACH_2(__VA_ARGS__)
#define TD_EACH_4(a, ...) TD_ARG(a), TD_EACH_3(__VA_ARGS__)
#define TD_EACH_5(a, ...) TD_ARG(a), TD_EACH_4(__VA_ARGS__)
#define TD_EACH_6(a, ...) TD_ARG(a), TD_EACH_5(__VA_ARGS__)
#define TD_EACH_7(a, ...) TD_ARG(a), TD_EACH_6(__VA_ARGS__)
#define TD_EACH_8(a, ...) TD_ARG(a), TD_EACH_7(__VA_ARGS__)
#define TD_EACH_9(a, ...) TD_ARG(a), TD_EACH_8(__VA_ARGS__)
#define TD_EACH_10(a, ...) TD_ARG(a), TD_EACH_9(__VA_ARGS__)
