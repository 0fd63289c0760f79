/* The input is a packed program. One that a worker would take is also run, with ones for its
 * weights and inputs, and then differentiated. */
#include <string.h>

#include "common/clock.h"
#include "daemon/functions/program/arguments.h"
#include "daemon/functions/program/reverse.h"
#include "daemon/ops/basic.h"
#include "daemon/store/tree.h"
#include "tests/fuzz/target.h"

enum {
    MAX_BYTES = 4096, /* of a tensor, so that every op is quick */
    MAX_VALUES = 4096,
};

static td_tensor *ones(td_runtime *runtime, td_dtype dtype, size_t rank, const int64_t *shape)
{
    TD_AUTO_TENSOR td_tensor *like = NULL;
    td_tensor *made = NULL;
    td_error err;
    if (td_tensor_new(runtime, dtype, rank, shape, TD_HOST, &like, &err) == TD_OK)
        td_basic_full_like(runtime, like, 1, &made, &err);
    return made;
}

static void set_ones(td_interpreter *in, uint32_t number, const char *type, size_t rank,
                     const int64_t *shape)
{
    td_dtype dtype = td_dtype_find(type);
    TD_AUTO_TENSOR td_tensor *tensor =
        dtype && rank <= TD_MAX_RANK ? ones(in->program->runtime, dtype, rank, shape) : NULL;
    td_value value = td_tree_integer(2);
    if (tensor)
        value = (td_value){TD_VALUE_TENSOR, td_dtype_is_floating(dtype), .tensor = tensor};
    td_interpreter_set(in, number, &value);
}

static void load(td_interpreter *in, const td_stage_plan *stage, const td_value *made)
{
    static const int64_t twos[TD_MAX_RANK] = {2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2};
    for (size_t i = 0; i < stage->weights.count; i++) {
        const Td__Weight *weight = in->program->wire->weights[stage->weights.at[i] - 1];
        set_ones(in, stage->weights.at[i], weight->dtype, weight->n_shape, weight->shape);
    }
    for (size_t i = 0; i < stage->inputs.count; i++) {
        const Td__Input *input = in->graph->input_of[stage->inputs.at[i]];
        /* What is no input is a cached size. */
        set_ones(in, stage->whole_inputs[i], input ? input->dtype : "int", input ? input->rank : 0,
                 twos);
    }
    size_t index = (size_t)(stage - in->graph->stages);
    const Td__Stage *wire = index < in->graph->stage_count ? in->graph->wire->stages[index] : NULL;
    for (size_t i = 0; wire && i < wire->n_cached; i++)
        set_ones(in, wire->cached[i]->value, wire->cached[i]->dtype, wire->cached[i]->n_shape,
                 twos);
    for (const td_numbers *from = stage->from; from < stage->from + (stage - in->graph->stages);
         from++) {
        for (size_t i = 0; i < from->count; i++)
            td_interpreter_set(in, from->at[i], &made[from->at[i]]);
    }
    td_value zero = td_tree_integer(0), one = td_tree_integer(1);
    td_interpreter_set(in, in->graph->first_row, &zero);
    td_interpreter_set(in, in->graph->row_count, &one);
}

static void differentiate(td_interpreter *in)
{
    td_tensor **gradients = TD_NEW_ARRAY(td_tensor *, in->graph->value_count);
    td_error err;
    for (uint32_t i = 0; i < in->graph->value_count; i++) {
        if (in->values[i].variable)
            td_basic_full_like(in->program->runtime, in->values[i].tensor, 1, &gradients[i], &err);
    }
    while (in->recorded)
        td_recorded_reverse(&in->recorded, gradients, &err);
    td_tensors_free(gradients, in->graph->value_count);
}

static void run_graph(td_program *program, const td_graph_plan *graph)
{
    td_error err;
    TD_AUTO_FREE const td_value **given = TD_NEW_ARRAY(const td_value *, graph->value_count);
    td_arguments_match(graph, &TD_EMPTY_LIST, given, &err);
    free(td_graph_signature(graph));

    TD_CLEANUP(td_value_clear)
    td_value made = {TD_VALUE_LIST, .count = graph->value_count,
                     .items = TD_NEW_ARRAY(td_value, graph->value_count)};
    for (const td_stage_plan *s = graph->stages; s <= graph->stages + graph->stage_count; s++) {
        TD_CLEANUP(td_interpreter_clear) td_interpreter in;
        td_interpreter_init(&in, program, graph);
        load(&in, s, made.items);
        in.next = s->instructions;
        if (td_interpreter_run(&in, s->instructions + s->count, TD_NO_DEADLINE, &err) != TD_OK)
            return;
        differentiate(&in);
        for (uint32_t i = 0; i < graph->value_count; i++) {
            if (!made.items[i].kind)
                made.items[i] = td_value_copy(&in.values[i]);
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static td_runtime *runtime;
    td_error err;
    if (!runtime)
        td_fuzz_require(
            td_runtime_new(&(td_runtime_options){1, MAX_BYTES, 1 << 24}, &runtime, &err) == TD_OK,
            "a runtime can be made");
    td_tensor *packed = NULL;
    if (!size || td_tensor_new(runtime, TD_UINT8, 1, &(int64_t){(int64_t)size}, TD_HOST, &packed,
                               &err) != TD_OK)
        return 0;
    memcpy(packed->data, data, size);
    td_program *program = NULL;
    td_program_new(runtime, packed, &program, &err);
    for (size_t i = 0; program && i < program->wire->n_graphs; i++) {
        if (program->graphs[i].value_count <= MAX_VALUES)
            run_graph(program, &program->graphs[i]);
    }
    td_program_unref(program);
    td_tensor_unref(packed);
    td_fuzz_require(td_runtime_tensor_bytes(runtime) == 0, "no tensor is left");
    return 0;
}
