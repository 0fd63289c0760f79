/* Builds the arguments of a request. */
#include "client/lib/args.h"

#include "client/lib/value.h"
#include "common/dtype.h"
#include "common/memory.h"

td_status td_input_check(const tensord_input *input, uint64_t *bytes, td_error *err)
{
    if (!input)
        return td_fail(err, TD_INVALID, "a tensor is NULL");
    if (!td_dtype_is_valid(input->dtype))
        return td_fail(err, TD_INVALID, "%d is not a dtype", (int)input->dtype);
    if (input->rank && !input->shape)
        return td_fail(err, TD_INVALID, "a tensor of rank %zu has no shape", input->rank);
    TD_TRY(td_shape_bytes((td_dtype)input->dtype, input->rank, input->shape, bytes, err));
    if (*bytes && !input->data && !input->read)
        return td_fail(err, TD_INVALID, "a tensor has neither data nor a function to read it");
    return TD_OK;
}

tensord_args *tensord_args_new(void)
{
    return TD_NEW(tensord_args);
}

void tensord_args_clear(tensord_args *args)
{
    for (size_t i = 0; i < args->count; i++)
        tensord_ref_release(args->items[i].ref);
    args->count = args->outermost = args->depth = 0;
    free(TD_TAKE(args->failure));
    td_pool_clear(&args->pool);
}

void tensord_args_free(tensord_args *args)
{
    if (!args)
        return;
    tensord_args_clear(args);
    free(args->items);
    free(args);
}

static void count_item(tensord_args *args, bool has_key)
{
    if (args->depth == 0) {
        args->outermost++;
        return;
    }
    Td__Value *parent = &args->items[args->open[args->depth - 1]].wire;
    if (parent->kind_case == TD__VALUE__KIND_MAP) {
        parent->map++;
        if (!has_key)
            td_failure_keep(&args->failure, TD_INVALID, "an item of a map has no key");
    } else {
        parent->list++;
        if (has_key)
            td_failure_keep(&args->failure, TD_INVALID, "an item of a list has a key");
    }
}

static td_argument *append(tensord_args *args, const char *key, Td__Value__KindCase kind)
{
    count_item(args, key != NULL);
    TD_RESERVE(args->items, args->capacity, args->count + 1);
    td_argument *item = &args->items[args->count++];
    *item = (td_argument){.wire = TD__VALUE__INIT};
    item->wire.key = td_pool_text(&args->pool, key);
    item->wire.kind_case = kind;
    return item;
}

void tensord_args_null(tensord_args *args, const char *key)
{
    append(args, key, TD__VALUE__KIND__NOT_SET);
}

void tensord_args_boolean(tensord_args *args, const char *key, bool value)
{
    append(args, key, TD__VALUE__KIND_BOOLEAN)->wire.boolean = value;
}

void tensord_args_integer(tensord_args *args, const char *key, int64_t value)
{
    append(args, key, TD__VALUE__KIND_INTEGER)->wire.integer = value;
}

void tensord_args_real(tensord_args *args, const char *key, double value)
{
    append(args, key, TD__VALUE__KIND_REAL)->wire.real = value;
}

void tensord_args_text(tensord_args *args, const char *key, const char *text)
{
    if (!text)
        td_failure_keep(&args->failure, TD_INVALID, "a text is NULL");
    append(args, key, TD__VALUE__KIND_TEXT)->wire.text = td_pool_text(&args->pool, text);
}

static void append_input(tensord_args *args, const char *key, Td__Value__KindCase kind,
                         const tensord_input *input)
{
    td_error err;
    uint64_t bytes = 0;
    if (td_input_check(input, &bytes, &err) != TD_OK) {
        td_failure_keep(&args->failure, err.status, err.message);
        return;
    }
    tensord_input *copy = td_pool_copy(&args->pool, input, sizeof *input);
    copy->shape = td_pool_copy(&args->pool, input->shape, input->rank * sizeof(int64_t));
    copy->device = td_pool_text(&args->pool, input->device);
    append(args, key, kind)->input = copy;
}

void tensord_args_tensor(tensord_args *args, const char *key, const tensord_input *tensor)
{
    append_input(args, key, TD__VALUE__KIND_TENSOR, tensor);
}

void tensord_args_literal(tensord_args *args, const char *key, const tensord_input *numbers)
{
    append_input(args, key, TD__VALUE__KIND_LITERAL, numbers);
}

void tensord_args_stored(tensord_args *args, const char *key, tensord_ref *ref)
{
    append(args, key, TD__VALUE__KIND_STORED)->ref = tensord_ref_retain(ref);
}

void tensord_args_reference(tensord_args *args, const char *key, tensord_ref *ref)
{
    append(args, key, TD__VALUE__KIND_REFERENCE)->ref = tensord_ref_retain(ref);
}

static void open_items(tensord_args *args, const char *key, Td__Value__KindCase kind)
{
    append(args, key, kind);
    if (args->depth < TENSORD_MAX_DEPTH) {
        args->open[args->depth++] = args->count - 1;
        return;
    }
    td_error err;
    td_error_set(&err, TD_LIMIT, "the arguments nest more than %d deep", TENSORD_MAX_DEPTH);
    td_failure_keep(&args->failure, err.status, err.message);
}

void tensord_args_list(tensord_args *args, const char *key)
{
    open_items(args, key, TD__VALUE__KIND_LIST);
}

void tensord_args_map(tensord_args *args, const char *key)
{
    open_items(args, key, TD__VALUE__KIND_MAP);
}

void tensord_args_end(tensord_args *args)
{
    if (args->depth)
        args->depth--;
    else
        td_failure_keep(&args->failure, TD_INVALID,
                        "the arguments end a list or a map that never began");
}

static void append_result_tensor(tensord_args *args, const char *key, const tensord_tensor *tensor)
{
    tensord_args_tensor(args, key,
                        &(tensord_input){.dtype = tensor->dtype,
                                         .rank = tensor->rank,
                                         .shape = tensor->shape,
                                         .data = tensor->data,
                                         .device = tensor->device});
}

static void append_result_items(tensord_args *args, const char *key, const tensord_value *value)
{
    bool is_map = value->kind == TENSORD_KIND_MAP;
    open_items(args, key, is_map ? TD__VALUE__KIND_MAP : TD__VALUE__KIND_LIST);
    for (size_t i = 0; i < value->count; i++) {
        const tensord_value *item = &value->items[i];
        tensord_args_value(args, is_map ? tensord_value_key(item) : NULL, item);
    }
    tensord_args_end(args);
}

void tensord_args_value(tensord_args *args, const char *key, const tensord_value *value)
{
    switch (tensord_value_kind(value)) {
    case TENSORD_KIND_NULL:
        tensord_args_null(args, key);
        break;
    case TENSORD_KIND_BOOLEAN:
        tensord_args_boolean(args, key, value->boolean);
        break;
    case TENSORD_KIND_INTEGER:
        tensord_args_integer(args, key, value->integer);
        break;
    case TENSORD_KIND_REAL:
        tensord_args_real(args, key, value->real);
        break;
    case TENSORD_KIND_TEXT:
        tensord_args_text(args, key, value->text);
        break;
    case TENSORD_KIND_TENSOR:
        append_result_tensor(args, key, value->tensor);
        break;
    case TENSORD_KIND_REFERENCE:
        tensord_args_reference(args, key, value->ref);
        break;
    case TENSORD_KIND_LIST:
    case TENSORD_KIND_MAP:
        append_result_items(args, key, value);
        break;
    }
}
