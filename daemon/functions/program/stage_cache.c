#include "daemon/functions/program/stage_cache.h"

#include "daemon/ops/basic.h"
#include "daemon/store/refs.h"
#include "daemon/store/tree.h"
#include "daemon/tensor/growing.h"

static const Td__RunStage *body_of(const td_program_run *run)
{
    return run->request->message->envelope->run_stage;
}

static const Td__Stage *stage_of(const td_program_run *run)
{
    return run->interpreter.graph->wire->stages[body_of(run)->stage];
}

static td_status read_shape(const td_interpreter *in, const Td__CachedTensor *cached,
                            int64_t *shape, td_error *err)
{
    for (size_t d = 0; d < cached->n_shape; d++) {
        const Td__Operand *size = cached->shape[d];
        bool is_value = size->kind_case == TD__OPERAND__KIND_VALUE;
        if (is_value && in->values[size->value].kind != TD_VALUE_INT)
            return td_fail(err, TD_INVALID, "a size of the cache is not an integer");
        shape[d] = is_value ? in->values[size->value].integer : size->integer;
    }
    return TD_OK;
}

/* On an executor, since it may wait for a device. */
static td_status start_cache(void *self, td_error *err)
{
    td_program_run *run = self;
    td_interpreter *in = &run->interpreter;
    td_runtime *runtime = in->program->runtime;
    td_device device;
    TD_TRY(td_device_find(runtime, td_program_device(in->program), &device, err));
    for (size_t i = 0; i < stage_of(run)->n_cached; i++) {
        const Td__CachedTensor *cached = stage_of(run)->cached[i];
        int64_t shape[TD_MAX_RANK];
        TD_TRY(read_shape(in, cached, shape, err));
        TD_AUTO_TENSOR td_tensor *blank = NULL;
        TD_TRY(td_tensor_new(runtime, td_dtype_find(cached->dtype), cached->n_shape, shape, device,
                             &blank, err));
        TD_AUTO_TENSOR td_tensor *zeros = NULL;
        if (blank->count)
            TD_TRY(td_basic_full_like(runtime, blank, 0, &zeros, err));
        else
            td_tensor_expect_growth(blank, i);
        td_interpreter_set(in, cached->value,
                           &(td_value){TD_VALUE_TENSOR, .tensor = zeros ? zeros : blank});
    }
    return TD_OK;
}

static td_status load_tensor(td_interpreter *in, const Td__CachedTensor *cached,
                             const td_value *kept, td_error *err)
{
    int64_t shape[TD_MAX_RANK];
    TD_TRY(read_shape(in, cached, shape, err));
    const td_tensor *tensor = kept->tensor;
    if (tensor->dtype != td_dtype_find(cached->dtype) || (size_t)tensor->rank != cached->n_shape ||
        memcmp(tensor->shape, shape, cached->n_shape * sizeof *shape) != 0)
        return td_fail(err, TD_INVALID,
                       "the last call left %s%s in the cache, where the model takes %s%s; export "
                       "it with a dynamic size for each length that can differ",
                       td_dtype_name(tensor->dtype), TD_SHAPE(tensor), cached->dtype,
                       td_shape_text(cached->n_shape, shape).text);
    /* A caller may have put a variable under the key, whose edge this run would lack. */
    td_interpreter_set(in, cached->value, &(td_value){TD_VALUE_TENSOR, .tensor = kept->tensor});
    return TD_OK;
}

td_status td_stage_cache_load(td_program_run *run, td_error *err)
{
    const Td__Stage *stage = stage_of(run);
    if (!stage->n_cached)
        return TD_OK;
    if (!*body_of(run)->past_call) {
        td_task_offload(&run->request->task, start_cache, NULL, run);
        return TD_OK;
    }
    char key[TD_KEY_SIZE];
    td_stage_cache_key(body_of(run)->past_call, body_of(run)->stage, key);
    const td_holder *holder = td_refs_find(run->request->store, key);
    const td_value *kept = holder ? &holder->cell->content.value : NULL;
    if (!kept || !td_tree_holds_only(kept, TD_VALUE_TENSOR) || kept->count != stage->n_cached)
        return td_fail(err, TD_NOT_FOUND,
                       "this worker has lost its part of the cache, in a restart or with its "
                       "connection to the first worker; start again with a new cache");
    for (size_t i = 0; i < stage->n_cached; i++)
        TD_TRY(load_tensor(&run->interpreter, stage->cached[i], &kept->items[i], err));
    return TD_OK;
}

td_status td_stage_cache_keep(const td_program_run *run, td_error *err)
{
    const Td__Stage *stage = stage_of(run);
    const td_request *request = run->request;
    if (!stage->n_cached)
        return TD_OK;
    TD_TRY(td_refs_reserve(request->store, 1, err));
    TD_TRY(td_store_admit(request->store, TD_TO_KEEP, err));
    TD_AUTO_BUNDLE td_bundle next = {0};
    for (size_t i = 0; i < stage->n_cached; i++)
        td_program_run_copy(run, stage->cached[i]->next, &next);
    if (!td_tree_holds_only(&next.value, TD_VALUE_TENSOR))
        return td_fail(err, TD_INVALID, "a new value of the cache is not a tensor");
    char key[TD_KEY_SIZE];
    td_stage_cache_key(body_of(run)->call, body_of(run)->stage, key);
    td_cell *cell = td_cell_new();
    td_cell_fill(cell, &next, &next.value, NULL);
    td_refs_bind(request->store, key, cell,
                 (td_lifetime){.attachments = request->caller->attachments});
    td_cell_unref(cell);
    return TD_OK;
}
