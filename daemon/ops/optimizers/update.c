/* One parameter's step: preparing its memory, and then applying the rule. */
#include "daemon/ops/compose.h"
#include "daemon/ops/cuda/kernels.h"
#include "daemon/ops/optimizers/rules.h"

struct td_update {
    const td_optimizer *optimizer;
    td_update_kernel *kernel;
    td_tensor *parameter, *gradient, *result;
    td_tensor *fresh[TD_MAX_MOMENTS]; /* the moments that the state does not have yet */
};

static bool uses_moment(const td_optimizer *optimizer, size_t index)
{
    const td_moment *moment = &optimizer->rule->moments[index];
    return moment->name && (!moment->only_with || optimizer->settings.at[moment->only_with] != 0);
}

static td_update_kernel *kernel_for(td_device device)
{
    return device.type == TD_CPU ? TD_SIMD_PICK(td_cpu_update) : td_cuda_update;
}

static bool check_operands(td_scope *s, const td_tensor *parameter, const td_tensor *gradient)
{
    return td_check_floating(s, "the parameter", parameter->dtype) &&
           TD_CHECK(s, td_tensor_same_shape(parameter, gradient),
                    "the parameter has shape %s, but its gradient %s", TD_SHAPE(parameter),
                    TD_SHAPE(gradient)) &&
           TD_CHECK(s, td_device_equal(parameter->device, gradient->device),
                    "the parameter is on %s, but its gradient on %s",
                    td_device_text(parameter->device).text, td_device_text(gradient->device).text);
}

static void prepare(td_scope *s, td_update *update, const td_optimizer_state *state)
{
    const td_optimizer *optimizer = update->optimizer;
    const td_tensor *p = update->parameter;
    if (!check_operands(s, p, update->gradient))
        return;
    update->kernel = kernel_for(p->device);

    td_tensor *result = td_new(s, p->dtype, p->rank, p->shape, p->device);
    if (td_failed(s))
        return;
    update->result = td_tensor_ref(result);
    for (size_t i = 0; i < TD_MAX_MOMENTS; i++) {
        if (!uses_moment(optimizer, i) || (state && state->moments[i]))
            continue;
        td_arg initial = td_float(optimizer->settings.at[optimizer->rule->moments[i].initial]);
        td_tensor *moment =
            td_filled(s, initial, td_compute_dtype(p->dtype), p->rank, p->shape, p->device);
        if (td_failed(s))
            return;
        update->fresh[i] = td_tensor_ref(moment);
    }
}

td_status td_update_new(const td_optimizer *optimizer, td_tensor *parameter, td_tensor *gradient,
                        const td_optimizer_state *state, td_update **update, td_error *err)
{
    td_update *made = TD_NEW(td_update);
    made->optimizer = optimizer;
    made->parameter = td_tensor_ref(parameter);
    made->gradient = td_tensor_ref(gradient);

    td_scope scope;
    td_scope_open(&scope, optimizer->runtime, err);
    prepare(&scope, made, state && state->rule == optimizer->rule ? state : NULL);
    if (td_scope_close(&scope) != TD_OK) {
        td_update_free(made);
        return td_error_prefix(err, "%s", optimizer->rule->name);
    }
    *update = made;
    return TD_OK;
}

td_tensor *td_update_apply(td_update *update, td_optimizer_state **state)
{
    const td_optimizer *optimizer = update->optimizer;
    const td_update_rule *rule = optimizer->rule;
    if (!*state || (*state)->rule != rule) {
        td_optimizer_state_free(*state);
        *state = TD_NEW(td_optimizer_state);
        (*state)->rule = rule;
    }
    td_tensor **moments = (*state)->moments;
    td_update_work work = {rule->formula, optimizer->settings, update->parameter, update->gradient,
                           .result = update->result};
    (*state)->steps++;
    if (rule->adjust)
        rule->adjust(&work.settings, (*state)->steps, !moments[0]);
    for (size_t i = 0; i < TD_MAX_MOMENTS; i++) {
        if (!moments[i])
            moments[i] = TD_TAKE(update->fresh[i]);
        work.moments[i] = uses_moment(optimizer, i) ? moments[i] : NULL;
    }
    update->kernel(optimizer->runtime, &work);
    return TD_TAKE(update->result);
}

void td_update_free(td_update *update)
{
    if (!update)
        return;
    td_tensor_unref(update->parameter);
    td_tensor_unref(update->gradient);
    td_tensor_unref(update->result);
    for (size_t i = 0; i < TD_MAX_MOMENTS; i++)
        td_tensor_unref(update->fresh[i]);
    free(update);
}

void td_optimizer_state_free(td_optimizer_state *state)
{
    if (!state)
        return;
    for (size_t i = 0; i < TD_MAX_MOMENTS; i++)
        td_tensor_unref(state->moments[i]);
    free(state);
}
