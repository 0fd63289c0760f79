/* Decodes responses into trees of values, and reads those. */
#include "client/lib/value.h"

#include <string.h>

#include "client/lib/ref.h"
#include "common/dtype.h"
#include "common/memory.h"

td_result *td_result_new(void)
{
    td_result *result = TD_NEW(td_result);
    result->root.kind = TENSORD_KIND_LIST;
    result->pool = td_pool_over(result->space, sizeof result->space);
    return result;
}

td_status td_result_allocate(td_result *result, tensord_client *client, td_error *err)
{
    for (size_t i = 0; i < result->tensor_count; i++) {
        tensord_tensor *tensor = result->tensors[i];
        TD_TRY(td_spare_take(&client->spare, tensor->bytes, &tensor->data, err));
        if (!result->spare_owner && td_spare_suits(tensor->bytes))
            result->spare_owner = td_client_ref(client);
    }
    return TD_OK;
}

static void free_bytes(td_result *result)
{
    for (size_t i = 0; i < result->tensor_count; i++) {
        tensord_tensor *tensor = result->tensors[i];
        if (result->spare_owner)
            td_spare_give(&result->spare_owner->spare, tensor->data, tensor->bytes);
        else
            free(tensor->data);
    }
    if (result->spare_owner)
        td_client_unref(result->spare_owner);
}

void tensord_value_free(tensord_value *result)
{
    if (!result)
        return;
    td_result *whole = TD_CONTAINER(result, td_result, root);
    free_bytes(whole);
    for (size_t i = 0; i < whole->ref_count; i++)
        tensord_ref_release(whole->refs[i]);
    free(whole->refs);
    td_pool_clear(&whole->pool);
    free(whole);
}

void td_result_set_ref(td_result *result, tensord_value *value, tensord_ref *ref)
{
    TD_RESERVE(result->refs, result->ref_capacity, result->ref_count + 1);
    result->refs[result->ref_count++] = ref;
    value->kind = TENSORD_KIND_REFERENCE;
    value->ref = ref;
}

tensord_value *td_result_set_list(td_result *result, tensord_value *value, size_t count)
{
    value->kind = TENSORD_KIND_LIST;
    value->count = count;
    value->items = TD_POOL_ARRAY(&result->pool, tensord_value, count);
    return value->items;
}

void td_result_set_map(td_result *result, tensord_value *value, const tensord_value *items,
                       size_t count)
{
    value->kind = TENSORD_KIND_MAP;
    value->count = count;
    value->items = td_pool_copy(&result->pool, items, count * sizeof *items);
}

tensord_value td_text_value(td_result *result, const char *key, const char *text)
{
    return (tensord_value){
        .kind = TENSORD_KIND_TEXT, .key = key, .text = td_pool_text(&result->pool, text)};
}

/* ---- Decoding */

typedef struct decoder {
    td_result *result;
    const td_peer *peer;
    Td__Value *const *next; /* the counts were checked to add up, but may still lie in order */
    Td__Value *const *end;
} decoder;

static uint32_t item_count(const Td__Value *wire)
{
    if (wire->kind_case == TD__VALUE__KIND_LIST)
        return wire->list;
    return wire->kind_case == TD__VALUE__KIND_MAP ? wire->map : 0;
}

static td_status malformed(td_error *err, const char *what)
{
    return td_fail(err, TD_FAILED, "the response is malformed: %s", what);
}

static td_status decode_tensors(td_result *result, const Td__Envelope *response, td_error *err)
{
    td_pool *pool = &result->pool;
    result->tensors = TD_POOL_ARRAY(pool, tensord_tensor *, response->n_tensors);
    for (size_t i = 0; i < response->n_tensors; i++) {
        const Td__Tensor *wire = response->tensors[i];
        tensord_tensor *tensor = TD_POOL_NEW(pool, tensord_tensor);
        TD_TRY(
            td_shape_bytes((td_dtype)wire->dtype, wire->n_shape, wire->shape, &tensor->bytes, err));
        tensor->dtype = (tensord_dtype)wire->dtype;
        tensor->rank = wire->n_shape;
        tensor->shape = td_pool_copy(pool, wire->shape, wire->n_shape * sizeof(int64_t));
        tensor->device = *wire->device ? td_pool_text(pool, wire->device) : "cpu";
        result->tensors[result->tensor_count++] = tensor;
    }
    return TD_OK;
}

static td_status decode_tensor(const decoder *from, uint32_t index, tensord_value *value,
                               td_error *err)
{
    if (index >= from->result->tensor_count)
        return malformed(err, "a value names a tensor that is not there");
    value->kind = TENSORD_KIND_TENSOR;
    value->tensor = from->result->tensors[index];
    return TD_OK;
}

static td_status decode_handle(const decoder *from, const Td__Handle *handle, tensord_value *value,
                               td_error *err)
{
    const char *worker = *handle->worker ? handle->worker : from->peer->name;
    TD_TRY(td_worker_check(worker, err));
    if (!td_key_is_id(handle->key))
        TD_TRY(td_name_check(handle->key, err));
    tensord_ref *ref = td_ref_new(from->peer->client, worker, handle->key);
    td_result_set_ref(from->result, value, ref);
    /* One on a worker that this client does not know can still be passed on. */
    (void)td_client_peer(ref->client, worker, &ref->peer, err);
    return TD_OK;
}

static td_status decode_items(decoder *from, tensord_value *list, size_t count, unsigned depth,
                              td_error *err);

static td_status decode_value(decoder *from, tensord_value *value, unsigned depth, td_error *err)
{
    if (from->next == from->end)
        return malformed(err, "a list lacks items");
    const Td__Value *wire = *from->next++;
    value->key = td_pool_text(&from->result->pool, wire->key);
    switch (wire->kind_case) {
    case TD__VALUE__KIND_BOOLEAN:
        *value = td_boolean_value(value->key, wire->boolean);
        return TD_OK;
    case TD__VALUE__KIND_INTEGER:
        *value = td_integer_value(value->key, wire->integer);
        return TD_OK;
    case TD__VALUE__KIND_REAL:
        value->kind = TENSORD_KIND_REAL;
        value->real = wire->real;
        return TD_OK;
    case TD__VALUE__KIND_TEXT:
        *value = td_text_value(from->result, value->key, wire->text);
        return TD_OK;
    case TD__VALUE__KIND_TENSOR:
        return decode_tensor(from, wire->tensor, value, err);
    case TD__VALUE__KIND_LITERAL:
        return decode_tensor(from, wire->literal, value, err);
    case TD__VALUE__KIND_STORED:
        return decode_handle(from, wire->stored, value, err);
    case TD__VALUE__KIND_REFERENCE:
        return decode_handle(from, wire->reference, value, err);
    case TD__VALUE__KIND_LIST:
        return decode_items(from, value, wire->list, depth + 1, err);
    case TD__VALUE__KIND_MAP:
        TD_TRY(decode_items(from, value, wire->map, depth + 1, err));
        value->kind = TENSORD_KIND_MAP;
        return TD_OK;
    default:
        return TD_OK;
    }
}

static td_status decode_items(decoder *from, tensord_value *list, size_t count, unsigned depth,
                              td_error *err)
{
    if (depth > TENSORD_MAX_DEPTH)
        return td_fail(err, TD_LIMIT, "the result nests more than %d deep", TENSORD_MAX_DEPTH);
    tensord_value *items = td_result_set_list(from->result, list, count);
    for (size_t i = 0; i < count; i++)
        TD_TRY(decode_value(from, &items[i], depth, err));
    return TD_OK;
}

td_status td_result_decode(td_result *result, const td_peer *peer, const Td__Envelope *response,
                           td_error *err)
{
    TD_TRY(decode_tensors(result, response, err));
    const Td__Values *values = response->values;
    if (values->n_values == 0)
        return TD_OK;
    uint64_t nested = 0;
    for (size_t i = 0; i < values->n_values; i++)
        nested += item_count(values->values[i]);
    if (nested >= values->n_values)
        return malformed(err, "a list lacks items");
    decoder from = {result, peer, values->values, values->values + values->n_values};
    return decode_items(&from, &result->root, values->n_values - nested, 0, err);
}

/* ---- Reading */

tensord_kind tensord_value_kind(const tensord_value *value)
{
    return value ? value->kind : TENSORD_KIND_NULL;
}

bool tensord_value_boolean(const tensord_value *value)
{
    return tensord_value_kind(value) == TENSORD_KIND_BOOLEAN && value->boolean;
}

int64_t tensord_value_integer(const tensord_value *value)
{
    return tensord_value_kind(value) == TENSORD_KIND_INTEGER ? value->integer : 0;
}

double tensord_value_real(const tensord_value *value)
{
    return tensord_value_kind(value) == TENSORD_KIND_REAL ? value->real
                                                          : (double)tensord_value_integer(value);
}

const char *tensord_value_text(const tensord_value *value)
{
    return tensord_value_kind(value) == TENSORD_KIND_TEXT ? value->text : NULL;
}

const tensord_tensor *tensord_value_tensor(const tensord_value *value)
{
    return tensord_value_kind(value) == TENSORD_KIND_TENSOR ? value->tensor : NULL;
}

tensord_ref *tensord_value_ref(const tensord_value *value)
{
    return tensord_value_kind(value) == TENSORD_KIND_REFERENCE ? value->ref : NULL;
}

size_t tensord_value_count(const tensord_value *value)
{
    return value ? value->count : 0;
}

const tensord_value *tensord_value_item(const tensord_value *value, size_t index)
{
    return index < tensord_value_count(value) ? &value->items[index] : NULL;
}

const tensord_value *tensord_value_find(const tensord_value *map, const char *key)
{
    for (size_t i = 0; key && i < tensord_value_count(map); i++) {
        if (strcmp(tensord_value_key(&map->items[i]), key) == 0)
            return &map->items[i];
    }
    return NULL;
}

const char *tensord_value_key(const tensord_value *item)
{
    return item && item->key ? item->key : "";
}
