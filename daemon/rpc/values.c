#include "daemon/rpc/values.h"

#include <string.h>

enum {
    MAX_VALUES = 1 << 20 /* in one message, once stored lists have been put in */
};

typedef struct reader {
    const td_value_source *source;
    size_t next;
    td_bundle *bundle;
} reader;

static td_status read_value(reader *r, int depth, td_value *value, td_error *err);

static td_status read_tensor(reader *r, uint32_t index, bool literal, td_value *value,
                             td_error *err)
{
    const td_message *message = r->source->message;
    if (index >= message->count)
        return td_fail(err, TD_INVALID, "a value names tensor %u, but the message has %zu", index,
                       message->count);
    td_dtype dtype = message->tensors[index]->dtype;
    *value = td_bundle_tensor(r->bundle, message->tensors[index], message->edges[index]);
    /* In any other dtype, the sender has already converted it. */
    if (literal && !value->variable && value->tensor->device.type == TD_CPU &&
        (dtype == TD_INT64 || dtype == TD_FLOAT64 || dtype == TD_BOOL))
        value->kind = TD_VALUE_LITERAL;
    return TD_OK;
}

static td_status read_reference(reader *r, const Td__Handle *handle, td_value *value, td_error *err)
{
    const char *worker = *handle->worker ? handle->worker : r->source->message->rpc->store->name;
    TD_TRY(td_worker_check(worker, err));
    if (!td_key_is_id(handle->key))
        TD_TRY(td_name_check(handle->key, err));
    *value = (td_value){.kind = TD_VALUE_REFERENCE};
    value->string = td_format("%s:%s", worker, handle->key);
    return TD_OK;
}

static td_status read_items(reader *r, td_value_kind kind, uint32_t count, int depth,
                            td_value *value, td_error *err)
{
    if (depth >= TD_MAX_VALUE_DEPTH)
        return td_fail(err, TD_LIMIT, "values are nested more than %d deep", TD_MAX_VALUE_DEPTH);
    size_t left = r->source->count - r->next;
    if (count > left)
        return td_fail(err, TD_INVALID, "a list has %u items, but %zu values follow", count, left);
    *value = (td_value){.kind = kind};
    value->items = TD_NEW_ARRAY(td_value, count);
    while (value->count < count) {
        td_value *item = &value->items[value->count++];
        TD_TRY(read_value(r, depth + 1, item, err));
        if (kind == TD_VALUE_MAP && !item->key)
            item->key = td_strdup("");
    }
    return TD_OK;
}

static td_status read_bare(reader *r, size_t index, int depth, td_value *value, td_error *err)
{
    const Td__Value *wire = r->source->values[index];
    switch (wire->kind_case) {
    case TD__VALUE__KIND_BOOLEAN:
        *value = (td_value){.kind = TD_VALUE_BOOL, .boolean = wire->boolean};
        return TD_OK;
    case TD__VALUE__KIND_INTEGER:
        *value = (td_value){.kind = TD_VALUE_INT, .integer = wire->integer};
        return TD_OK;
    case TD__VALUE__KIND_REAL:
        *value = (td_value){.kind = TD_VALUE_FLOAT, .real = wire->real};
        return TD_OK;
    case TD__VALUE__KIND_TEXT:
        *value = (td_value){.kind = TD_VALUE_STRING, .string = td_strdup(wire->text)};
        return TD_OK;
    case TD__VALUE__KIND_TENSOR:
        return read_tensor(r, wire->tensor, false, value, err);
    case TD__VALUE__KIND_LITERAL:
        return read_tensor(r, wire->literal, true, value, err);
    case TD__VALUE__KIND_STORED:
        if (!r->source->read_stored)
            return td_fail(err, TD_INVALID, "a reference cannot stand here");
        return r->source->read_stored(r->source->self, index, r->bundle, value, err);
    case TD__VALUE__KIND_REFERENCE:
        return read_reference(r, wire->reference, value, err);
    case TD__VALUE__KIND_LIST:
        return read_items(r, TD_VALUE_LIST, wire->list, depth, value, err);
    case TD__VALUE__KIND_MAP:
        return read_items(r, TD_VALUE_MAP, wire->map, depth, value, err);
    default:
        if (wire->base.n_unknown_fields)
            return td_fail(err, TD_UNSUPPORTED, "a value is of a kind that this worker lacks");
        return TD_OK;
    }
}

static td_status read_value(reader *r, int depth, td_value *value, td_error *err)
{
    if (r->next == r->source->count)
        return td_fail(err, TD_INVALID, "a list has more items than values follow");
    size_t index = r->next++;
    TD_TRY(read_bare(r, index, depth, value, err));
    if (r->bundle->copied > MAX_VALUES)
        return td_fail(err, TD_LIMIT, "the arguments have more than %d values", MAX_VALUES);
    const char *key = r->source->values[index]->key;
    if (*key)
        value->key = td_strdup(key);
    return TD_OK;
}

td_status td_values_read(const td_value_source *source, td_bundle *bundle, td_error *err)
{
    reader r = {source, 0, bundle};
    td_value *list = &bundle->value;
    list->kind = TD_VALUE_LIST;
    list->items = TD_NEW_ARRAY(td_value, source->count);
    while (r.next < source->count)
        TD_TRY(read_value(&r, 0, &list->items[list->count++], err));
    return TD_OK;
}

td_status td_values_read_response(const td_message *response, td_bundle *bundle, td_error *err)
{
    const Td__Values *body = response->envelope->values;
    return td_values_read(&(td_value_source){response, body->values, body->n_values}, bundle, err);
}

static td_status write_reference(td_message *message, const char *text, Td__Value *wire,
                                 td_error *err)
{
    char worker[TD_WORKER_SIZE];
    const char *key = NULL;
    TD_TRY(td_reference_split(text, worker, &key, err));
    wire->kind_case = TD__VALUE__KIND_REFERENCE;
    wire->reference = TD_MESSAGE_PART(message, Td__Handle, td__handle);
    wire->reference->worker = td_message_text(message, worker);
    wire->reference->key = td_message_text(message, key);
    return TD_OK;
}

static td_status write_text(td_message *message, const char *text, char **wire, td_error *err)
{
    if (strlen(text) >= TD_MAX_ENVELOPE_BYTES)
        return td_fail(err, TD_LIMIT, "a string of %zu bytes is over the limit of %d for a message",
                       strlen(text), TD_MAX_ENVELOPE_BYTES);
    *wire = td_message_text(message, text);
    return TD_OK;
}

td_status td_values_write(td_message *message, const td_bundle *bundle, const td_value *value,
                          const char *key, td_error *err)
{
    if (message->value_count >= MAX_VALUES)
        return td_fail(err, TD_LIMIT, "a message would have more than %d values", MAX_VALUES);
    Td__Value *wire = td_message_add_value(message);
    if (key)
        TD_TRY(write_text(message, key, &wire->key, err));
    switch (value->kind) {
    case TD_VALUE_NONE:
        break;
    case TD_VALUE_BOOL:
        wire->kind_case = TD__VALUE__KIND_BOOLEAN;
        wire->boolean = value->boolean;
        break;
    case TD_VALUE_INT:
        wire->kind_case = TD__VALUE__KIND_INTEGER;
        wire->integer = value->integer;
        break;
    case TD_VALUE_FLOAT:
        wire->kind_case = TD__VALUE__KIND_REAL;
        wire->real = value->real;
        break;
    case TD_VALUE_STRING:
        wire->kind_case = TD__VALUE__KIND_TEXT;
        return write_text(message, value->string, &wire->text, err);
    case TD_VALUE_TENSOR:
    case TD_VALUE_LITERAL:
        wire->kind_case =
            value->kind == TD_VALUE_TENSOR ? TD__VALUE__KIND_TENSOR : TD__VALUE__KIND_LITERAL;
        wire->tensor = td_message_add_tensor(message, value->tensor, td_bundle_edge(bundle, value));
        break;
    case TD_VALUE_REFERENCE:
        return write_reference(message, value->string, wire, err);
    case TD_VALUE_LIST:
    case TD_VALUE_MAP:
        wire->kind_case = value->kind == TD_VALUE_LIST ? TD__VALUE__KIND_LIST : TD__VALUE__KIND_MAP;
        wire->list = (uint32_t)value->count;
        for (size_t i = 0; i < value->count; i++)
            TD_TRY(td_values_write(message, bundle, &value->items[i], value->items[i].key, err));
        break;
    }
    return TD_OK;
}

td_status td_values_response(td_rpc *rpc, const td_bundle *list, td_message **response,
                             td_error *err)
{
    TD_AUTO_MESSAGE td_message *message = td_message_new(rpc, TD__ENVELOPE__BODY_VALUES);
    for (size_t i = 0; i < list->value.count; i++)
        TD_TRY(td_values_write(message, list, &list->value.items[i], NULL, err));
    message->envelope->values->values = message->values;
    message->envelope->values->n_values = message->value_count;
    *response = TD_TAKE(message);
    return TD_OK;
}
