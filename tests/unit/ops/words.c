#include "tests/unit/ops/words.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "daemon/ops/basic.h"
#include "daemon/ops/cpu/elements.h"
#include "daemon/tensor/gpu.h"

typedef struct reader {
    arguments *a;
    td_runtime *runtime;
    char *at;
} reader;

/* Nested lists of numbers. */
typedef struct numbers {
    td_arg *items;
    size_t count, capacity;
    int rank;
    int64_t shape[TD_MAX_RANK];
} numbers;

static void insist(bool condition, const char *text)
{
    if (condition)
        return;
    fprintf(stderr, "cannot make test arguments: %s\n", text);
    abort();
}

static bool skip(reader *r, const char *word)
{
    bool found = strncmp(r->at, word, strlen(word)) == 0;
    r->at += found ? strlen(word) : 0;
    return found;
}

/* Gives none if no number starts here. */
static td_arg read_number(reader *r)
{
    if (skip(r, "true"))
        return td_bool(true);
    if (skip(r, "false"))
        return td_bool(false);
    char *start = r->at;
    char *integer_end;
    int64_t integer = strtoll(start, &integer_end, 10);
    double real = strtod(start, &r->at);
    return r->at == start ? TD_NONE : r->at == integer_end ? td_int(integer) : td_float(real);
}

static void read_item(reader *r, numbers *n)
{
    TD_RESERVE(n->items, n->capacity, n->count + 1);
    n->items[n->count] = read_number(r);
    insist(n->items[n->count++].kind != TD_ARG_NONE, r->at);
}

static void read_nested(reader *r, numbers *n, int depth)
{
    if (!skip(r, "[")) {
        read_item(r, n);
        return;
    }
    n->rank = TD_MAX(n->rank, depth + 1);
    int64_t size = 0;
    for (; !skip(r, "]"); size++) {
        read_nested(r, n, depth + 1);
        skip(r, ",");
    }
    n->shape[depth] = size;
}

/* Takes the list just read as a shape. */
static void turn_into_shape(numbers *n)
{
    for (n->rank = 0; (size_t)n->rank < n->count; n->rank++)
        n->shape[n->rank] = n->items[n->rank].integer;
    n->count = 0;
}

void *element_address(const td_tensor *tensor, int64_t position)
{
    int64_t offset = 0;
    for (int d = tensor->rank; d-- > 0; position /= tensor->shape[d])
        offset += position % tensor->shape[d] * tensor->strides[d];
    return (char *)tensor->data + (size_t)offset * td_dtype_size(tensor->dtype);
}

td_tensor *strided_new(td_runtime *runtime, td_dtype dtype, int rank, const int64_t *shape)
{
    int64_t strides[TD_MAX_RANK];
    int64_t span = 2;
    for (int d = 0; d < rank; d++) {
        strides[d] = span;
        span *= TD_MAX(shape[d], 1);
    }
    td_error err;
    TD_AUTO_TENSOR td_tensor *base = NULL;
    td_tensor *view = NULL;
    insist(!td_tensor_new(runtime, dtype, 1, &span, TD_HOST, &base, &err), err.message);
    memset(base->data, 0x7f, td_tensor_bytes(base));
    insist(!td_tensor_view(base, (size_t)rank, shape, strides, 1, &view, &err), err.message);
    return view;
}

static td_tensor *tensor_new(const reader *r, td_dtype dtype, const numbers *n, bool strided)
{
    if (strided)
        return strided_new(r->runtime, dtype, n->rank, n->shape);
    td_error err;
    td_tensor *tensor = NULL;
    insist(!td_tensor_new(r->runtime, dtype, (size_t)n->rank, n->shape, TD_HOST, &tensor, &err),
           err.message);
    return tensor;
}

static td_tensor *tensor_of(const reader *r, td_dtype dtype, const numbers *n, bool strided)
{
    td_tensor *tensor = tensor_new(r, dtype, n, strided);
    insist((size_t)tensor->count == n->count, "the count of values does not fit the shape");
    for (int64_t i = 0; i < tensor->count; i++)
        td_store_number(element_address(tensor, i), dtype, &n->items[i]);
    return tensor;
}

/* Floats are odd multiples of a power of two, which even bfloat16 holds exactly. */
static double draw(arguments *a, char kind, int64_t bound)
{
    /* This polynomial visits all 128 residues before it repeats one. */
    size_t n = a->drawn++;
    double step = (double)((n * (26 * n + 45) + 77 + n / 128 * 31) % 128);
    if (kind == 'i' || kind == 'b')
        return (double)((int64_t)((n + 1) * 2654435761U >> 13) % bound);
    if (a->whole)
        return kind == 'u' ? fmod(step, 2) : 1 + fmod(step, 3);
    if (kind == 'f')
        return (2 * step - 127) / 64;
    return kind == 'u' ? (2 * step + 1) / 256 : (2 * fmod(step, 96) + 65) / 128;
}

static td_tensor *read_random(reader *r, numbers *n)
{
    char kind = (char)(*r->at++ | 0x20);
    int64_t bound = kind == 'i' ? strtoll(r->at, &r->at, 10) : 2;
    read_nested(r, n, 0);
    turn_into_shape(n);
    td_dtype dtype = kind == 'i' ? TD_INT64 : kind == 'b' ? TD_BOOL : r->a->dtype;
    td_tensor *tensor = tensor_new(r, dtype, n, r->a->strided);
    for (int64_t i = 0; i < tensor->count; i++) {
        td_arg value = td_float(draw(r->a, kind, bound));
        td_store_number(element_address(tensor, i), dtype, &value);
    }
    return tensor;
}

static td_tensor *broadcast_zero(const reader *r, td_dtype dtype, const numbers *n)
{
    TD_AUTO_TENSOR td_tensor *zero =
        tensor_of(r, dtype, &(numbers){(td_arg[]){td_int(0)}, 1}, false);
    td_error err;
    td_tensor *view = NULL;
    insist(
        !td_tensor_view(zero, (size_t)n->rank, n->shape, (int64_t[TD_MAX_RANK]){0}, 0, &view, &err),
        err.message);
    return view;
}

static td_tensor *read_typed(reader *r, numbers *n)
{
    bool strided = skip(r, "~") || r->a->strided;
    td_dtype dtype = td_dtype_find(strsep(&r->at, ":"));
    insist(dtype && r->at, "a tensor needs a dtype and a colon");
    read_nested(r, n, 0);
    bool broadcast = skip(r, "{*}");
    if (broadcast || skip(r, "{?}")) {
        turn_into_shape(n);
        return broadcast ? broadcast_zero(r, dtype, n) : tensor_new(r, dtype, n, strided);
    }
    if (skip(r, "{"))
        for (turn_into_shape(n); !skip(r, "}"); skip(r, ","))
            read_item(r, n);
    return tensor_of(r, dtype, n, strided);
}

static bool is_random(const char *word)
{
    if (word[0] == 'i')
        return word[1 + strspn(word + 1, "0123456789")] == '[';
    return word[0] && strchr("fpuFPUb", word[0]) && word[1] == '[';
}

static td_value read_tensor(reader *r)
{
    numbers n = {0};
    td_value value = {TD_VALUE_TENSOR};
    if (skip(r, "null"))
        return (td_value){TD_VALUE_NONE};
    bool constant = skip(r, "!") || strchr("FPU", *r->at);
    if (*r->at == '[') {
        read_nested(r, &n, 0);
        td_arg_kind widest = n.count ? TD_ARG_BOOL : TD_ARG_FLOAT;
        for (size_t i = 0; i < n.count; i++)
            widest = TD_MAX(widest, n.items[i].kind);
        td_dtype dtype = widest == TD_ARG_FLOAT ? TD_FLOAT64
                         : widest == TD_ARG_INT ? TD_INT64
                                                : TD_BOOL;
        value = (td_value){TD_VALUE_LITERAL, .tensor = tensor_of(r, dtype, &n, false)};
    } else {
        value.tensor = is_random(r->at) ? read_random(r, &n) : read_typed(r, &n);
    }
    free(n.items);
    if (value.kind == TD_VALUE_TENSOR && !constant && td_dtype_is_floating(value.tensor->dtype)) {
        insist(r->a->variable_count < MAX_VARIABLES, "too many variables");
        r->a->variables[r->a->variable_count] = value.tensor;
        value.variable = ++r->a->variable_count;
    }
    return value;
}

static void append(td_value *list, size_t *capacity, td_value item)
{
    TD_RESERVE(list->items, *capacity, list->count + 1);
    list->items[list->count++] = item;
}

static td_value read_value(reader *r)
{
    char *word = r->at;
    if (*word == '[' || is_random(word) || strncmp(word, "null,", 5) == 0 ||
        (strchr(word, ':') && strncmp(word, "cuda", 4) != 0)) {
        td_value first = read_tensor(r);
        if (!*r->at)
            return first;
        td_value list = {TD_VALUE_LIST};
        size_t capacity = 0;
        for (append(&list, &capacity, first); skip(r, ",") && *r->at;)
            append(&list, &capacity, read_tensor(r));
        insist(!*r->at, r->at);
        return list;
    }
    td_arg number = read_number(r);
    if (strcmp(word, "null") == 0)
        return (td_value){TD_VALUE_NONE};
    if (*r->at || number.kind == TD_ARG_NONE)
        return (td_value){TD_VALUE_STRING, .string = td_strdup(word)};
    if (number.kind == TD_ARG_FLOAT)
        return (td_value){TD_VALUE_FLOAT, .real = number.real};
    return number.kind == TD_ARG_INT ? (td_value){TD_VALUE_INT, .integer = number.integer}
                                     : (td_value){TD_VALUE_BOOL, .boolean = number.integer};
}

void arguments_read(arguments *a, td_runtime *runtime, const char *text)
{
    TD_AUTO_FREE char *copy = td_strdup(text);
    a->list = (td_value){TD_VALUE_LIST};
    a->variable_count = 0;
    size_t capacity = 0;
    for (char *rest = copy; rest;) {
        reader r = {a, runtime, strsep(&rest, " \n")};
        if (!*r.at)
            continue;
        char *key = strchr(r.at, '=') ? strsep(&r.at, "=") : NULL;
        td_value value = read_value(&r);
        value.key = td_strdup(key);
        append(&a->list, &capacity, value);
    }
}

/* Puts a copy with the same strides and alignment in the tensor's place. */
static td_status mirror(td_runtime *runtime, td_device device, td_tensor **tensor, td_error *err)
{
    TD_AUTO_TENSOR td_tensor *x = td_tensor_ref(*tensor);
    TD_AUTO_TENSOR td_tensor *room = NULL;
    int64_t size = (int64_t)td_dtype_size(x->dtype), extent = x->count > 0;
    int64_t offset = (int64_t)((uintptr_t)x->data % 16) / size;
    for (int d = 0; d < x->rank && x->count > 0; d++)
        extent += (x->shape[d] - 1) * x->strides[d];
    TD_TRY(td_tensor_new(runtime, x->dtype, 1, (int64_t[]){offset + extent}, device, &room, err));
    TD_TRY(td_tensor_view(room, (size_t)x->rank, x->shape, x->strides, offset, tensor, err));
    td_tensor_unref(x);
    return td_gpu_upload(runtime, device, (*tensor)->data, x->data, (uint64_t)(extent * size), err);
}

static td_status mirror_all(td_runtime *runtime, td_device device, td_value *value, size_t *count,
                            td_error *err)
{
    if (value->kind == TD_VALUE_TENSOR) {
        ++*count;
        return mirror(runtime, device, &value->tensor, err);
    }
    for (size_t i = 0; value->kind == TD_VALUE_LIST && i < value->count; i++)
        TD_TRY(mirror_all(runtime, device, &value->items[i], count, err));
    return TD_OK;
}

static td_status bring_back(td_runtime *runtime, td_device from, td_tensor **tensor, td_error *err)
{
    TD_AUTO_TENSOR td_tensor *there = TD_TAKE(*tensor);
    if (!td_device_equal(there->device, from))
        return td_fail(err, TD_FAILED, "a tensor ends up on %s",
                       td_device_text(there->device).text);
    return td_basic_pack(runtime, there, tensor, err);
}

static td_status call_with(const td_value *list, const char *device, td_runtime *runtime,
                           const char *op, td_value *results, td_tape **tape, td_error *err)
{
    td_call *call;
    TD_TRY(td_call_new(runtime, op, list, &(td_call_options){.device = device}, &call, err));
    (void)td_call_is_small(call, 1); /* it has to cope with any arguments */
    td_status status = td_call_run(call, results, tape, err);
    td_call_free(call);
    return status;
}

td_status arguments_call(const arguments *a, td_runtime *runtime, const char *op, td_value *results,
                         td_tape **tape, td_error *err)
{
    if (a->device.type == TD_CPU)
        return call_with(&a->list, NULL, runtime, op, results, tape, err);
    TD_CLEANUP(td_value_clear) td_value list = td_value_copy(&a->list);
    size_t tensors = 0;
    TD_TRY(mirror_all(runtime, a->device, &list, &tensors, err));
    td_device_words device = td_device_text(a->device);
    TD_TRY(call_with(&list, tensors ? NULL : device.text, runtime, op, results, tape, err));
    for (size_t i = 0; i < results->count; i++) {
        td_tensor **result = &results->items[i].tensor;
        TD_TRY(bring_back(runtime, strcmp(op, "to") ? a->device : (*result)->device, result, err));
    }
    return TD_OK;
}

td_status arguments_backward(const arguments *a, td_runtime *runtime, const td_tape *tape,
                             td_tensor *const *seeds, td_tensor **gradients, td_error *err)
{
    td_status status = td_tape_backward(tape, seeds, gradients, err);
    for (size_t v = 0; v < a->variable_count && a->device.type != TD_CPU; v++)
        if (status == TD_OK && gradients[v])
            status = bring_back(runtime, a->device, &gradients[v], err);
    for (size_t v = 0; v < a->variable_count && status != TD_OK; v++)
        td_tensor_unref(TD_TAKE(gradients[v]));
    return status;
}
