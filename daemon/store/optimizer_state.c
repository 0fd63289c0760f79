#include "daemon/store/optimizer_state.h"

#include <string.h>

#include "daemon/store/tree.h"

td_value td_optimizer_state_describe(const td_optimizer_state *state)
{
    td_value optimizer = TD_EMPTY_MAP;
    td_tree_add(&optimizer, "name", td_tree_text(state->rule->name));
    td_tree_add(&optimizer, "steps", td_tree_integer(state->steps));
    td_value *moments = td_tree_add(&optimizer, "state", TD_EMPTY_MAP);
    for (size_t i = 0; i < TD_STATE_TENSORS; i++) {
        if (state->moments[i])
            td_tree_add(moments, td_moment_at(state->rule, i)->name,
                        (td_value){TD_VALUE_TENSOR, .tensor = td_tensor_ref(state->moments[i])});
    }
    return optimizer;
}

static bool has_form(const td_tensor *tensor, const td_moment_form *form)
{
    return tensor->dtype == form->dtype && tensor->rank == form->rank &&
           memcmp(tensor->shape, form->shape, (size_t)form->rank * sizeof *form->shape) == 0 &&
           td_tensor_is_contiguous(tensor) && td_device_equal(tensor->device, form->device);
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
    size_t found = 0;
    for (size_t i = 0; i < TD_STATE_TENSORS; i++) {
        const td_moment *moment = td_moment_at(state->rule, i);
        td_moment_form form;
        if (!td_moment_form_of(moment, parameter, &form))
            continue;
        const td_value *value = td_tree_get(moments, moment->name, TD_VALUE_TENSOR);
        state->moments[i] = value ? value->tensor : NULL;
        found += value && has_form(value->tensor, &form);
    }
    if (found != moments->count)
        return td_fail(err, TD_INVALID, "the state of %s does not fit its parameter", name);
    return TD_OK;
}
