#include "daemon/store/optimizer_state.h"

#include "daemon/store/tree.h"

td_value td_optimizer_state_describe(const td_optimizer_state *state)
{
    td_value optimizer = TD_EMPTY_MAP;
    td_tree_add(&optimizer, "name", td_tree_text(state->rule->name));
    td_tree_add(&optimizer, "steps", td_tree_integer(state->steps));
    td_value *moments = td_tree_add(&optimizer, "state", TD_EMPTY_MAP);
    for (size_t i = 0; i < TD_MAX_MOMENTS; i++) {
        if (state->moments[i])
            td_tree_add(moments, state->rule->moments[i].name,
                        (td_value){TD_VALUE_TENSOR, .tensor = td_tensor_ref(state->moments[i])});
    }
    return optimizer;
}

td_status td_optimizer_state_read(const td_value *saved, const td_tensor *parameter,
                                  td_optimizer_state *state, td_error *err)
{
    const char *name = td_tree_get_text(saved, "name");
    const td_value *steps = td_tree_get(saved, "steps", TD_VALUE_INT);
    const td_value *moments = td_tree_get(saved, "state", TD_VALUE_MAP);
    if (!name || !steps || steps->integer < 0 || steps->integer == INT64_MAX || !moments)
        return td_fail(err, TD_INVALID, "an optimizer's state is incomplete");
    *state = (td_optimizer_state){.steps = steps->integer};
    TD_TRY(td_update_rule_find(name, &state->rule, err));
    td_dtype dtype = parameter->dtype == TD_FLOAT64 ? TD_FLOAT64 : TD_FLOAT32;
    size_t found = 0;
    for (size_t i = 0; i < TD_MAX_MOMENTS && state->rule->moments[i].name; i++) {
        const td_value *moment =
            td_tree_get(moments, state->rule->moments[i].name, TD_VALUE_TENSOR);
        td_tensor *tensor = state->moments[i] = moment ? moment->tensor : NULL;
        found += tensor && tensor->dtype == dtype && td_tensor_same_shape(tensor, parameter) &&
                 td_tensor_is_contiguous(tensor) &&
                 td_device_equal(tensor->device, parameter->device);
    }
    if (found != moments->count)
        return td_fail(err, TD_INVALID, "the state of %s does not fit its parameter", name);
    return TD_OK;
}
