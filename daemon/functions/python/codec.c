#include "daemon/functions/python/codec.h"

#include <string.h>

#include "common/names.h"
#include "common/text.h"

enum {
    MAX_VALUES = 1 << 20,
    WRAPPING = 2, /* the levels that a message puts around a user's value */
};

void td_tensor_list_clear(td_tensor_list *list)
{
    free(list->items);
    *list = (td_tensor_list){0};
}

static void list_tensor(td_tensor_list *list, td_tensor *tensor)
{
    if (tensor->count == 0)
        return;
    TD_RESERVE(list->items, list->capacity, list->count + 1);
    list->items[list->count++] = tensor;
    list->bytes += td_tensor_bytes(tensor);
}

/* ---- Encoding */

static void write_count(td_buffer *bytes, size_t count)
{
    td_buffer_append(bytes, &(uint32_t){(uint32_t)count}, sizeof(uint32_t));
}

static void write_text(td_buffer *bytes, const char *text)
{
    write_count(bytes, strlen(text));
    td_buffer_append(bytes, text, strlen(text));
}

void td_python_encode(const td_value *value, td_buffer *bytes, td_tensor_list *tensors)
{
    td_buffer_append(bytes, &(uint8_t){(uint8_t)value->kind}, 1);
    switch (value->kind) {
    case TD_VALUE_NONE:
        break;
    case TD_VALUE_BOOL:
        td_buffer_append(bytes, &value->boolean, 1);
        break;
    case TD_VALUE_INT:
    case TD_VALUE_FLOAT:
        td_buffer_append(bytes, &value->integer, sizeof value->integer);
        break;
    case TD_VALUE_STRING:
    case TD_VALUE_REFERENCE:
        write_text(bytes, value->string);
        break;
    case TD_VALUE_TENSOR:
    case TD_VALUE_LITERAL: {
        td_tensor *tensor = value->tensor;
        td_buffer_append(bytes, (uint8_t[]){(uint8_t)tensor->dtype, (uint8_t)tensor->rank}, 2);
        write_count(bytes, value->variable);
        td_buffer_append(bytes, tensor->shape, (size_t)tensor->rank * sizeof(int64_t));
        list_tensor(tensors, tensor);
        break;
    }
    case TD_VALUE_LIST:
    case TD_VALUE_MAP:
        write_count(bytes, value->count);
        for (size_t i = 0; i < value->count; i++) {
            if (value->kind == TD_VALUE_MAP)
                write_text(bytes, value->items[i].key);
            td_python_encode(&value->items[i], bytes, tensors);
        }
        break;
    }
}

/* ---- Decoding */

typedef struct decoder {
    td_runtime *runtime;
    const uint8_t *next;
    size_t left;
    size_t values;
    td_tensor_list *tensors;
} decoder;

td_status td_python_protocol_error(td_error *err)
{
    return td_fail(err, TD_FAILED, "the Python process sent a malformed message");
}

static td_status read_bytes(decoder *d, void *into, size_t size, td_error *err)
{
    if (size > d->left)
        return td_python_protocol_error(err);
    memcpy(into, d->next, size);
    d->next += size;
    d->left -= size;
    return TD_OK;
}

static td_status read_text(decoder *d, char **text, td_error *err)
{
    uint32_t size = 0;
    TD_TRY(read_bytes(d, &size, sizeof size, err));
    if (size > d->left || memchr(d->next, 0, size) || !td_text_is_utf8(d->next, size))
        return td_python_protocol_error(err);
    *text = td_allocate((size_t)size + 1, 1);
    return read_bytes(d, *text, size, err);
}

static td_status read_tensor(decoder *d, td_value *value, td_error *err)
{
    uint8_t head[2] = {0};
    int64_t shape[TD_MAX_RANK];
    TD_TRY(read_bytes(d, head, sizeof head, err));
    if (!td_dtype_is_valid(head[0]) || head[1] > TD_MAX_RANK)
        return td_python_protocol_error(err);
    TD_TRY(read_bytes(d, &value->variable, sizeof value->variable, err));
    TD_TRY(read_bytes(d, shape, head[1] * sizeof *shape, err));
    TD_TRY(td_tensor_new(d->runtime, head[0], head[1], shape, TD_HOST, &value->tensor, err));
    value->kind = TD_VALUE_TENSOR;
    list_tensor(d->tensors, value->tensor);
    return TD_OK;
}

static td_status read_value(decoder *d, int depth, td_value *value, td_error *err);

static td_status read_items(decoder *d, int depth, td_value *value, td_error *err)
{
    uint32_t count = 0;
    TD_TRY(read_bytes(d, &count, sizeof count, err));
    if (depth >= TD_MAX_VALUE_DEPTH + WRAPPING)
        return td_fail(err, TD_LIMIT, "values are nested more than %d deep", TD_MAX_VALUE_DEPTH);
    d->values += count;
    if (d->values > MAX_VALUES)
        return td_fail(err, TD_LIMIT, "the result has more than %d values", MAX_VALUES);
    value->items = TD_NEW_ARRAY(td_value, count);
    while (value->count < count) {
        td_value *item = &value->items[value->count++];
        if (value->kind == TD_VALUE_MAP)
            TD_TRY(read_text(d, &item->key, err));
        TD_TRY(read_value(d, depth + 1, item, err));
    }
    return TD_OK;
}

static td_status read_value(decoder *d, int depth, td_value *value, td_error *err)
{
    uint8_t byte = 0;
    TD_TRY(read_bytes(d, &byte, 1, err));
    if (byte == TD_VALUE_TENSOR)
        return read_tensor(d, value, err);
    if (byte == TD_VALUE_LITERAL || byte > TD_VALUE_MAP)
        return td_python_protocol_error(err);
    value->kind = byte;
    char worker[TD_WORKER_SIZE];
    const char *key = NULL;
    switch (value->kind) {
    case TD_VALUE_NONE:
        return TD_OK;
    case TD_VALUE_BOOL:
        TD_TRY(read_bytes(d, &byte, 1, err));
        value->boolean = byte != 0;
        return TD_OK;
    case TD_VALUE_INT:
    case TD_VALUE_FLOAT:
        return read_bytes(d, &value->integer, sizeof value->integer, err);
    case TD_VALUE_STRING:
        return read_text(d, &value->string, err);
    case TD_VALUE_REFERENCE:
        TD_TRY(read_text(d, &value->string, err));
        return td_reference_split(value->string, worker, &key, err);
    default:
        return read_items(d, depth, value, err);
    }
}

td_status td_python_decode(td_runtime *runtime, const uint8_t *bytes, size_t size, td_value *value,
                           td_tensor_list *tensors, td_error *err)
{
    decoder d = {runtime, bytes, size, 0, tensors};
    TD_TRY(read_value(&d, 0, value, err));
    return d.left ? td_python_protocol_error(err) : TD_OK;
}

/* ---- Messages */

void td_python_add(td_value *to, const char *key, td_value item)
{
    size_t capacity = to->count;
    to->kind = key ? TD_VALUE_MAP : TD_VALUE_LIST;
    TD_RESERVE(to->items, capacity, to->count + 1);
    free(item.key);
    item.key = td_strdup(key);
    to->items[to->count++] = item;
}

td_value td_python_take(td_value *value)
{
    td_value taken = *value;
    *value = (td_value){0};
    return taken;
}

td_status td_python_expect(const td_value *value, const char *form, td_error *err)
{
    static const char letters[TD_VALUE_MAP + 1] = {
        [TD_VALUE_BOOL] = 'b',   [TD_VALUE_INT] = 'i',  [TD_VALUE_STRING] = 's',
        [TD_VALUE_TENSOR] = 't', [TD_VALUE_LIST] = 'l', [TD_VALUE_MAP] = 'm',
    };
    if (value->kind != TD_VALUE_LIST || value->count != strlen(form))
        return td_python_protocol_error(err);
    for (size_t i = 0; i < value->count; i++) {
        if (form[i] != '?' && form[i] != letters[value->items[i].kind])
            return td_python_protocol_error(err);
    }
    return TD_OK;
}
