#include "daemon/functions/program/interpreter.h"

#include <string.h>
#include <utlist.h>

#include "common/clock.h"
#include "daemon/functions/program/operands.h"
#include "daemon/ops/direct_call.h"
#include "daemon/tensor/budget.h"

/* Views and tapes take memory without allocating a tensor. The budget is asked whenever so many
 * values have been defined. */
enum {
    VALUES_BETWEEN_CHECKS = 32
};

/* One allocation, with room for so many sources and results. */
static td_recorded *recorded_new(const td_interpreter *in, size_t sources, size_t results)
{
    td_recorded *r = td_allocate(1, sizeof *r + results * sizeof(td_tensor_type) +
                                        (sources + results) * sizeof(uint32_t));
    *r = (td_recorded){in->program, in->graph, in->next, .types = (td_tensor_type *)(r + 1)};
    r->sources.at = (uint32_t *)(r->types + results);
    r->results.at = r->sources.at + sources;
    return r;
}

static void add_result(td_recorded *r, uint32_t number, const td_value *value)
{
    r->types[r->results.count] = td_tensor_type_of(value->tensor);
    r->results.at[r->results.count++] = value->variable ? number : 0;
}

void td_recorded_free(td_recorded *recorded)
{
    if (!recorded)
        return;
    for (size_t i = 0; recorded->block_inputs && i < recorded->instruction->block->inputs.count;
         i++)
        td_value_clear(&recorded->block_inputs[i]);
    free(recorded->block_inputs);
    td_tape_free(recorded->tape);
    free(recorded);
}

void td_recorded_free_all(td_recorded *list)
{
    td_recorded *recorded = NULL, *following = NULL;
    DL_FOREACH_SAFE(list, recorded, following) {
        td_recorded_free(recorded);
    }
}

void td_interpreter_init(td_interpreter *in, td_program *program, const td_graph_plan *graph)
{
    *in = (td_interpreter){program, graph, .values = TD_NEW_ARRAY(td_value, graph->value_count)};
}

void td_interpreter_reset(td_interpreter *in)
{
    while (in->defined_count)
        td_value_clear(&in->values[in->defined[--in->defined_count]]);
}

void td_interpreter_clear(td_interpreter *in)
{
    td_interpreter_reset(in);
    td_recorded_free_all(in->recorded);
    td_recorded_free(in->block);
    free(in->values);
    free(in->defined);
    free(in->space);
    free(in->sources);
    *in = (td_interpreter){0};
}

/* Takes the value's reference to its tensor, and leaves `none`. */
static void take_value(td_interpreter *in, uint32_t number, td_value *value)
{
    in->values[number] = *value;
    in->values[number].variable = value->variable ? number : 0;
    *value = (td_value){0};
    if (in->defined_count == in->defined_capacity)
        TD_RESERVE(in->defined, in->defined_capacity, in->defined_count + 1);
    in->defined[in->defined_count++] = number;
}

void td_interpreter_set(td_interpreter *in, uint32_t number, const td_value *value)
{
    if (!number)
        return;
    td_value bare = *value;
    bare.key = NULL;
    td_value copy = td_value_copy(&bare);
    take_value(in, number, &copy);
}

/* The finaliser of SplitMix64, twice, so that neither argument can undo the other. */
uint64_t td_seed_derive(uint64_t seed, uint64_t number)
{
    for (int round = 0; round < 2; round++) {
        seed += round ? number : UINT64_C(0x9e3779b97f4a7c15);
        seed = (seed ^ (seed >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
        seed = (seed ^ (seed >> 27)) * UINT64_C(0x94d049bb133111eb);
        seed ^= seed >> 31;
    }
    return seed;
}

td_status td_instruction_blame(const td_instruction *instruction, td_error *err)
{
    return *instruction->module ? td_error_prefix(err, "%s", instruction->module) : err->status;
}

/* ---- One instruction */

/* An op's variables are counted from 1, and `sources` has their numbers. */
static td_value read_operand(void *self, const Td__Operand *operand)
{
    td_interpreter *in = self;
    if (operand->kind_case == TD__OPERAND__KIND_SEED)
        return (td_value){TD_VALUE_INT,
                          .integer = (int64_t)td_seed_derive(in->seed, operand->seed)};
    td_value value = in->values[operand->value];
    if (value.variable && !in->next->wire->no_grad) {
        in->sources[in->source_count++] = operand->value;
        value.variable = (uint32_t)in->source_count;
    } else {
        value.variable = 0;
    }
    return value;
}

/* Takes the tape. Within a block, it has served to tell which results require grad. */
static void record(td_interpreter *in, td_tape *tape, td_numbers sources, const td_value *results)
{
    const Td__Instruction *wire = in->next->wire;
    if (in->block) {
        td_tape_free(tape);
        return;
    }
    td_recorded *r = recorded_new(in, sources.count, wire->n_results);
    r->tape = tape;
    r->sources.count = sources.count;
    memcpy(r->sources.at, sources.at, sources.count * sizeof *sources.at);
    for (size_t i = 0; i < wire->n_results; i++)
        add_result(r, wire->results[i], &results[i]);
    DL_APPEND(in->recorded, r);
}

static td_status run_builtin(td_interpreter *in, const td_value *arguments, td_error *err)
{
    td_value result = {0};
    TD_TRY(td_builtin_run(in->next->builtin, in->program->runtime, arguments, &result, err));
    if (result.variable)
        record(in, NULL, (td_numbers){&in->sources[result.variable - 1], 1}, &result);
    if (in->next->wire->n_results)
        td_interpreter_set(in, in->next->wire->results[0], &result);
    return TD_OK;
}

static td_status run_op(td_interpreter *in, const td_value *arguments, td_error *err)
{
    const Td__Instruction *wire = in->next->wire;
    const char *device = in->program->wire->device;
    td_call_options options = {.device = *device && strcmp(device, "cpu") != 0 ? device : NULL};
    TD_CLEANUP(td_value_clear) td_value results = {0};
    td_tape *tape = NULL;
    TD_TRY(td_call_directly(in->program->runtime, wire->op, arguments, &options, &results, &tape,
                            err));
    if (results.count != wire->n_results) {
        td_tape_free(tape);
        return td_fail(err, TD_INVALID, "%s: there are %zu results, and the export had %zu",
                       wire->op, results.count, wire->n_results);
    }
    if (tape)
        record(in, tape, (td_numbers){in->sources, in->source_count}, results.items);
    for (size_t i = 0; i < results.count; i++)
        if (wire->results[i])
            take_value(in, wire->results[i], &results.items[i]);
    return TD_OK;
}

static td_status run_instruction(td_interpreter *in, td_error *err)
{
    const Td__Instruction *wire = in->next->wire;
    if (wire->condition && !td_value_is_true(&in->values[wire->condition]))
        return TD_OK;
    if (wire->n_operands >= TD_MIN(in->space_capacity, in->source_capacity)) {
        TD_RESERVE(in->space, in->space_capacity, wire->n_operands + 1);
        TD_RESERVE(in->sources, in->source_capacity, wire->n_operands + 1);
    }
    in->source_count = 0;
    td_value arguments =
        td_operands_view(wire->operands, wire->n_operands, read_operand, in, in->space);
    return in->next->builtin ? run_builtin(in, &arguments, err) : run_op(in, &arguments, err);
}

/* ---- Blocks */

static void begin_block(td_interpreter *in)
{
    const td_recomputed *block = in->next->block;
    td_recorded *r = in->block = recorded_new(in, block->inputs.count, block->outputs.count);
    r->seed = in->seed;
    r->block_inputs = TD_NEW_ARRAY(td_value, block->inputs.count);
    for (size_t i = 0; i < block->inputs.count; i++) {
        r->block_inputs[i] = td_value_copy(&in->values[block->inputs.at[i]]);
        if (r->block_inputs[i].variable)
            r->sources.at[r->sources.count++] = block->inputs.at[i];
    }
}

static void end_block(td_interpreter *in)
{
    td_recorded *r = TD_TAKE(in->block);
    td_numbers outputs = r->instruction->block->outputs;
    for (size_t i = 0; i < outputs.count; i++) {
        if (in->values[outputs.at[i]].variable)
            add_result(r, outputs.at[i], &in->values[outputs.at[i]]);
    }
    if (r->results.count)
        DL_APPEND(in->recorded, r);
    else
        td_recorded_free(r);
}

td_status td_interpreter_run(td_interpreter *in, const td_instruction *end, int64_t until,
                             td_error *err)
{
    for (size_t unchecked = VALUES_BETWEEN_CHECKS; in->next < end;) {
        if (td_runtime_cancelled(in->program->runtime))
            return td_fail(err, TD_FAILED, "cancelled");
        if (unchecked >= VALUES_BETWEEN_CHECKS) {
            TD_TRY(
                td_budget_admit(td_runtime_budget(in->program->runtime), TD_TO_CONTINUE, 0, err));
            unchecked = 0;
        }
        const td_instruction *instruction = in->next;
        unchecked += instruction->wire->n_results + instruction->wire->n_operands / TD_MAX_RANK;
        if (instruction->block && !in->recomputing)
            begin_block(in);
        if (run_instruction(in, err) != TD_OK)
            return td_instruction_blame(instruction, err);
        for (size_t i = 0; i < instruction->frees.count; i++)
            td_value_clear(&in->values[instruction->frees.at[i]]);
        in->next++;
        if (in->block && in->next == in->block->instruction + in->block->instruction->block->length)
            end_block(in);
        if (td_now() >= until)
            break;
    }
    return TD_OK;
}
