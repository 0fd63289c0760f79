#include "daemon/functions/program/reverse.h"

#include <utlist.h>

#include "common/clock.h"
#include "daemon/ops/basic.h"

td_status td_gradient_add(td_runtime *runtime, td_tensor **sum, td_tensor *gradient, td_error *err)
{
    if (!gradient)
        return TD_OK;
    TD_AUTO_TENSOR td_tensor *before = TD_TAKE(*sum);
    if (before)
        return td_basic_add(runtime, before, gradient, sum, err);
    *sum = td_tensor_ref(gradient);
    return TD_OK;
}

void td_tensors_free(td_tensor **tensors, size_t count)
{
    for (size_t i = 0; tensors && i < count; i++)
        td_tensor_unref(tensors[i]);
    free((void *)tensors);
}

/* A block holds no other, so this recurses once. */
// NOLINTBEGIN(misc-no-recursion)

static td_status recompute(const td_recorded *r, td_interpreter *in, td_tensor *const *given,
                           td_tensor **all, td_error *err)
{
    const td_recomputed *block = r->instruction->block;
    in->seed = r->seed;
    in->recomputing = true;
    in->next = r->instruction;
    for (size_t i = 0; i < block->inputs.count; i++)
        td_interpreter_set(in, block->inputs.at[i], &r->block_inputs[i]);
    TD_TRY(td_interpreter_run(in, in->next + block->length, TD_NO_DEADLINE, err));
    td_interpreter_reset(in);
    for (size_t i = 0; i < r->results.count; i++)
        all[r->results.at[i]] = td_tensor_ref(given[i]);
    while (in->recorded)
        TD_TRY(td_recorded_reverse(&in->recorded, all, err));
    return TD_OK;
}

td_status td_recorded_derive(const td_recorded *recorded, td_tensor *const *given,
                             td_tensor **gradients, td_error *err)
{
    if (recorded->tape) {
        if (td_tape_backward(recorded->tape, given, gradients, err) != TD_OK)
            return td_instruction_blame(recorded->instruction, err);
        return TD_OK;
    }
    if (!recorded->block_inputs) {
        gradients[0] = td_tensor_ref(given[0]);
        return TD_OK;
    }
    TD_CLEANUP(td_interpreter_clear) td_interpreter in;
    td_interpreter_init(&in, recorded->program, recorded->graph);
    td_tensor **all = TD_NEW_ARRAY(td_tensor *, recorded->graph->value_count);
    td_status status = recompute(recorded, &in, given, all, err);
    for (size_t i = 0; status == TD_OK && i < recorded->sources.count; i++)
        gradients[i] = TD_TAKE(all[recorded->sources.at[i]]);
    td_tensors_free(all, recorded->graph->value_count);
    return status;
}

td_status td_recorded_reverse(td_recorded **list, td_tensor **gradients, td_error *err)
{
    td_recorded *r = (*list)->prev;
    DL_DELETE(*list, r);
    size_t count = r->results.count + r->sources.count;
    td_tensor **given = TD_NEW_ARRAY(td_tensor *, count), **derived = given + r->results.count;
    bool reached = false;
    for (size_t i = 0; i < r->results.count; i++)
        reached |= (given[i] = TD_TAKE(gradients[r->results.at[i]])) != NULL;
    td_status status = reached ? td_recorded_derive(r, given, derived, err) : TD_OK;
    for (size_t i = 0; status == TD_OK && i < r->sources.count; i++)
        status =
            td_gradient_add(r->program->runtime, &gradients[r->sources.at[i]], derived[i], err);
    td_tensors_free(given, count);
    td_recorded_free(r);
    return status;
}

// NOLINTEND(misc-no-recursion)
