#include "daemon/ops/apply.h"
#include "daemon/ops/compose.h"

#include <string.h>

#include "daemon/ops/bind.h"
#include "daemon/ops/tape.h"

enum {
    USUAL_RESULTS = 4,
    WORK_PER_TENSOR = 64,
};

/* A step owns a reference to each result, so that they outlive any release in its rule. */
td_tensor *td_yield(td_scope *s, td_step *step, td_tensor *result)
{
    if (step->result_count == TD_MAX_RESULTS)
        td_scope_fail(s, TD_LIMIT, "the results are over the limit of %d", TD_MAX_RESULTS);
    if (td_failed(s))
        return &s->stand_in;
    if (step->result_count == step->result_capacity) {
        td_tensor **more = TD_NEW_ARRAY(td_tensor *, 2 * step->result_capacity);
        memcpy((void *)more, (void *)step->results, step->result_count * sizeof(td_tensor *));
        if (step->result_capacity > USUAL_RESULTS)
            free((void *)step->results);
        step->results = more;
        step->result_capacity *= 2;
    }
    step->results[step->result_count++] = td_tensor_ref(result);
    return result;
}

/* As in PyTorch, a 0-d tensor on the host goes with tensors on any device. */
static bool is_host_number(const td_tensor *tensor)
{
    return tensor->rank == 0 && td_on_host(tensor);
}

static void pick_device(td_scope *s, td_step *step)
{
    bool found = false;
    for (const td_arg *arg = step->args; arg < step->args + step->arg_count; arg++) {
        if (arg->kind == TD_ARG_DEVICE && !found)
            step->device = arg->device;
        td_tensor *const *tensors;
        size_t count = td_arg_tensors(arg, &tensors);
        for (size_t i = 0; i < count; i++) {
            const td_tensor *tensor = tensors[i];
            if (!tensor->storage)
                td_scope_fail(s, TD_FAILED, "a derivative reads a tensor that was not saved");
            if (is_host_number(tensor))
                continue;
            if (found && !step->op->mixes_devices && !td_device_equal(step->device, tensor->device))
                td_scope_fail(s, TD_INVALID, "tensors are on different devices, %s and %s",
                              td_device_text(step->device).text,
                              td_device_text(tensor->device).text);
            step->device = tensor->device;
            found = true;
        }
    }
}

static void run_rule(td_scope *s, td_step *step, td_rule *rule)
{
    td_tensor *result = td_failed(s) ? NULL : rule(s, step);
    if (result)
        td_yield(s, step, result);
}

static void run_composition(td_scope *s, td_step *step)
{
    td_tape *tape = s->tape;
    if (step->op->constant)
        s->tape = NULL;
    run_rule(s, step, step->op->compose);
    s->tape = tape;
    for (size_t i = 0; step->op->constant && i < step->result_count; i++)
        if (td_tape_follows(tape, step->results[i])) {
            TD_AUTO_TENSOR td_tensor *variable = step->results[i];
            step->results[i] = td_tensor_alias(variable);
        }
}

static void run_kernel(td_scope *s, td_step *step)
{
    bool all_empty = step->result_count > 0;
    for (size_t i = 0; i < step->result_count; i++)
        all_empty &= step->results[i]->count == 0;
    if (all_empty || td_failed(s) || !step->op->kernel[TD_CPU])
        return;
    td_kernel *kernel = step->op->kernel[step->device.type];
    if (kernel)
        kernel(s, step);
    else
        td_scope_fail(s, TD_UNSUPPORTED, "%s has no kernel for %s", step->op->name,
                      td_device_text(step->device).text);
    /* A cancelled kernel may have left its results unwritten. */
    td_stopped(s);
}

static bool has_floating_result(const td_step *step)
{
    for (size_t i = 0; i < step->result_count; i++)
        if (td_dtype_is_floating(step->results[i]->dtype))
            return true;
    return false;
}

static void move_numbers(td_scope *s, td_step *step)
{
    for (td_arg *arg = step->args; arg < step->args + step->arg_count; arg++)
        if (arg->kind == TD_ARG_TENSOR && is_host_number(arg->tensor))
            arg->tensor = td_move(s, arg->tensor, arg->tensor->dtype, step->device);
}

static void run_primitive(td_scope *s, td_step *step)
{
    td_tape *tape = s->tape;
    td_sources sources;
    bool traced = tape && step->op->backward && td_tape_trace(s, step, &sources);
    s->tape = NULL;
    if (step->device.type != TD_CPU && !step->op->reads_numbers)
        move_numbers(s, step);
    run_rule(s, step, step->op->infer);
    run_kernel(s, step);
    s->tape = tape;
    if (traced && !td_failed(s) && has_floating_result(step))
        td_tape_record(tape, step, &sources);
}

td_results td_apply_bound(td_scope *s, const td_op *op, size_t count, td_arg *args, td_mark mark)
{
    td_tensor *usual[USUAL_RESULTS];
    td_step step = {op, args, count, TD_HOST, usual, 0, USUAL_RESULTS};
    pick_device(s, &step);
    if (op->compose)
        run_composition(s, &step);
    else
        run_primitive(s, &step);

    td_scope_release(s, mark, 0, NULL);
    for (size_t i = 0; i < step.result_count; i++)
        td_scope_take(s, step.results[i]);
    if (step.results != usual)
        free((void *)step.results);
    return (td_results){&s->held[mark.held_count], td_failed(s) ? 0 : step.result_count};
}

static td_results apply_named(td_scope *s, const char *name, size_t count, const td_arg *args)
{
    if (td_failed(s))
        return (td_results){0};
    const td_entry *entry = td_registry_find(s->registry, name);
    if (!entry) {
        td_scope_fail(s, TD_FAILED, "it needs the op '%s', which does not exist", name);
        return (td_results){0};
    }
    td_mark mark = td_scope_mark(s);
    td_arg bound[TD_MAX_PARAMETERS];
    const td_schema *schema = td_bind(s, entry, count, args, TD_NO_DTYPE, bound);
    return schema ? td_apply_bound(s, schema->op, schema->count, bound, mark) : (td_results){0};
}

td_tensor *td_apply(td_scope *s, const char *name, size_t count, const td_arg *args)
{
    td_results results = apply_named(s, name, count, args);
    return results.count ? results.at[0] : td_scope_fail(s, TD_FAILED, "%s gave no result", name);
}

td_results td_apply_all(td_scope *s, const char *name, size_t count, const td_arg *args)
{
    td_results results = apply_named(s, name, count, args);
    size_t room = TD_MAX(results.count, (size_t)USUAL_RESULTS);
    td_tensor **at = td_scope_allocate(s, room, sizeof(td_tensor *));
    for (size_t i = 0; i < room; i++)
        at[i] = i < results.count ? results.at[i] : &s->stand_in;
    return (td_results){at, results.count};
}

int64_t td_step_work(const td_step *step)
{
    if (!step->op->work || step->device.type != TD_CPU)
        return INT64_MAX;
    int64_t work = step->op->work(step);
    for (size_t i = 0; i < step->arg_count; i++)
        work = td_work_add(work, (int64_t)step->args[i].count * WORK_PER_TENSOR);
    return work;
}

int64_t td_work_none(const td_step *step)
{
    return 0;
}

int64_t td_work_inputs(const td_step *step)
{
    int64_t work = 0;
    td_tensor *const *tensors;
    for (size_t p = 0; p < step->arg_count; p++)
        for (size_t i = td_arg_tensors(&step->args[p], &tensors); i-- > 0;) {
            /* Reducing an empty tensor can give a large one, so a size of 0 counts as 1. */
            int64_t count = 1;
            for (int d = 0; d < tensors[i]->rank; d++)
                count *= TD_MAX(tensors[i]->shape[d], 1);
            work = td_work_add(work, count);
        }
    return work;
}

int64_t td_work_broadcast(const td_step *step)
{
    int64_t work = 1;
    for (int from_end = 1;; from_end++) {
        int64_t size = 0;
        for (const td_arg *arg = step->args; arg < step->args + step->arg_count; arg++)
            if (arg->kind == TD_ARG_TENSOR && arg->tensor->rank >= from_end)
                size = TD_MAX(size, TD_MAX(arg->tensor->shape[arg->tensor->rank - from_end], 1));
        if (size == 0)
            return work;
        if (__builtin_mul_overflow(work, size, &work))
            return INT64_MAX;
    }
}
