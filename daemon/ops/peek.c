#include "daemon/ops/peek.h"

#include "daemon/ops/call.h"
#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/registry.h"

td_status td_op_registered_name(td_runtime *runtime, const char *name, const char **registered,
                                td_error *err)
{
    const td_op_entry *entry = td_registry_find(td_registry_of(runtime), name);
    if (td_entry_is_public(entry)) {
        *registered = entry->name;
        return TD_OK;
    }
    td_call *none = NULL;
    return td_call_new(runtime, name, &(td_value){.kind = TD_VALUE_LIST}, NULL, &none, err);
}

td_value td_tensor_element(const td_tensor *tensor, int64_t offset)
{
    td_arg number = td_load_number(
        (char *)tensor->data + (size_t)offset * td_dtype_size(tensor->dtype), tensor->dtype);
    if (number.kind == TD_ARG_BOOL)
        return (td_value){TD_VALUE_BOOL, .boolean = number.integer != 0};
    if (number.kind == TD_ARG_INT)
        return (td_value){TD_VALUE_INT, .integer = number.integer};
    return (td_value){TD_VALUE_FLOAT, .real = number.real};
}
