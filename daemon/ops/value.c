#include "daemon/ops/value.h"

static bool has_string(const td_value *value)
{
    return value->kind == TD_VALUE_STRING || value->kind == TD_VALUE_REFERENCE;
}

static bool has_tensor(const td_value *value)
{
    return value->kind == TD_VALUE_TENSOR || value->kind == TD_VALUE_LITERAL;
}

void td_value_clear(td_value *value)
{
    if (has_string(value))
        free(value->string);
    if (has_tensor(value))
        td_tensor_unref(value->tensor);
    if (td_value_has_items(value)) {
        for (size_t i = 0; i < value->count; i++)
            td_value_clear(&value->items[i]);
        free(value->items);
    }
    free(value->key);
    *value = (td_value){0};
}

td_value td_value_copy(const td_value *value)
{
    td_value copy = *value;
    copy.key = td_strdup(value->key);
    if (has_string(value))
        copy.string = td_strdup(value->string);
    if (has_tensor(value))
        td_tensor_ref(value->tensor);
    if (td_value_has_items(value)) {
        copy.items = TD_NEW_ARRAY(td_value, value->count);
        for (size_t i = 0; i < value->count; i++)
            copy.items[i] = td_value_copy(&value->items[i]);
    }
    return copy;
}
