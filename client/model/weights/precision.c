#include "client/model/weights/precision.h"

#include <string.h>

#include "client/model/weights/uses.h"
#include "common/memory.h"

typedef struct conversion {
    td_model *model;
    td_model_graph *graph;
    Td__Stage *stage;
    const td_dtype *exported; /* for each weight; TD_NO_DTYPE if it stays as it is */
} conversion;

/* Appends a `to` that runs as `user` does, and gives its result. */
static uint32_t add_to(const conversion *c, uint32_t weight, const Td__Instruction *user)
{
    td_model *model = c->model;
    uint32_t result = td_model_new_value(c->graph);
    c->graph->values[result] = c->graph->values[weight + 1];
    c->graph->values[result].dtype = c->exported[weight];

    Td__Operand *input = TD_MODEL_NEW(model, Td__Operand, td__operand);
    input->kind_case = TD__OPERAND__KIND_VALUE;
    input->value = weight + 1;
    Td__Operand *dtype = TD_MODEL_NEW(model, Td__Operand, td__operand);
    dtype->kind_case = TD__OPERAND__KIND_TEXT;
    dtype->text = td_pool_text(&model->pool, td_dtype_name(c->exported[weight]));

    Td__Instruction *to = TD_MODEL_NEW(model, Td__Instruction, td__instruction);
    to->op = td_pool_text(&model->pool, "to");
    to->module = user->module;
    to->no_grad = user->no_grad;
    to->condition = user->condition;
    TD_MODEL_ADD(model, to, operands, input);
    TD_MODEL_ADD(model, to, operands, dtype);
    TD_MODEL_ADD(model, to, results, result);
    TD_MODEL_ADD(model, c->stage, instructions, to);
    return result;
}

static void convert_operands(const conversion *c, Td__Instruction *instruction)
{
    if (strcmp(instruction->op, "$size") == 0 || strcmp(instruction->op, "$numel") == 0)
        return;
    for (size_t i = 0; i < instruction->n_operands; i++) {
        Td__Operand **operand = &instruction->operands[i];
        uint32_t weight = td_operand_weight(c->model->program, *operand);
        if (weight == TD_NO_WEIGHT || c->exported[weight] == TD_NO_DTYPE)
            continue;
        *operand = td_pool_copy(&c->model->pool, *operand, sizeof **operand);
        (*operand)->value = add_to(c, weight, instruction);
    }
}

static void convert_graph(const conversion *c, td_dtype kept)
{
    Td__Stage *stage = c->stage;
    Td__Instruction **instructions = stage->instructions;
    size_t count = stage->n_instructions, weights = c->model->program->n_weights;
    stage->n_instructions = 0;
    for (size_t i = 0; i < count; i++) {
        convert_operands(c, instructions[i]);
        TD_MODEL_ADD(c->model, stage, instructions, instructions[i]);
    }
    for (size_t i = 0; i < stage->n_updates; i++) {
        uint32_t *value = &stage->updates[i]->value;
        if (*value <= weights && c->exported[*value - 1] != TD_NO_DTYPE)
            *value = add_to(c, *value - 1, &(Td__Instruction){.no_grad = true});
    }
    for (size_t i = 0; i < weights; i++)
        if (c->exported[i] != TD_NO_DTYPE)
            c->graph->values[i + 1].dtype = kept;
}

void td_model_keep_as(td_model *model, const td_archive *archive, td_dtype dtype)
{
    const Td__Program *program = model->program;
    TD_AUTO_FREE td_weight_use *uses = td_weight_uses(model);
    TD_AUTO_FREE td_dtype *exported = TD_NEW_ARRAY(td_dtype, program->n_weights);
    for (size_t i = 0; i < program->n_weights; i++) {
        const td_export_tensor *tensor = archive->origins[i].tensor;
        if (tensor->role != TD_PARAMETER || !td_dtype_is_floating(tensor->info.dtype) ||
            tensor->info.dtype == dtype || uses[i].updated)
            continue;
        exported[i] = tensor->info.dtype;
        program->weights[i]->dtype = td_pool_text(&model->pool, td_dtype_name(dtype));
    }
    for (size_t i = 0; i < program->n_graphs; i++) {
        td_model_graph *graph = &model->graphs[i];
        convert_graph(&(conversion){model, graph, graph->graph->stages[0], exported}, dtype);
    }
}
