#include "client/model/weights/precision.h"

#include <string.h>

#include "client/model/weights/uses.h"
#include "common/excerpt.h"
#include "common/memory.h"

typedef struct conversion {
    td_model *model;
    td_model_graph *graph;
    Td__Stage *stage;
    const td_dtype *exported; /* for each weight; TD_NO_DTYPE if it stays as it is */
} conversion;

/* A new value like `value`, but for its dtype. */
static uint32_t new_value_as(const conversion *c, uint32_t value, td_dtype dtype)
{
    uint32_t made = td_model_new_value(c->graph);
    c->graph->values[made] = c->graph->values[value];
    if (c->graph->values[made].known)
        c->graph->values[made].dtype = dtype;
    return made;
}

/* Appends a `to` that runs as `user` does. */
static void add_to(const conversion *c, uint32_t value, td_dtype target, uint32_t result,
                   const Td__Instruction *user)
{
    td_model *model = c->model;
    Td__Operand *input = TD_MODEL_NEW(model, Td__Operand, td__operand);
    input->kind_case = TD__OPERAND__KIND_VALUE;
    input->value = value;
    Td__Operand *dtype = TD_MODEL_NEW(model, Td__Operand, td__operand);
    dtype->kind_case = TD__OPERAND__KIND_TEXT;
    dtype->text = td_pool_text(&model->pool, td_dtype_name(target));

    Td__Instruction *to = TD_MODEL_NEW(model, Td__Instruction, td__instruction);
    to->op = td_pool_text(&model->pool, "to");
    to->module = user->module;
    to->no_grad = user->no_grad;
    to->condition = user->condition;
    TD_MODEL_ADD(model, to, operands, input);
    TD_MODEL_ADD(model, to, operands, dtype);
    TD_MODEL_ADD(model, to, results, result);
    TD_MODEL_ADD(model, c->stage, instructions, to);
}

static uint32_t as_exported(const conversion *c, uint32_t weight, const Td__Instruction *user)
{
    uint32_t result = new_value_as(c, weight + 1, c->exported[weight]);
    add_to(c, weight + 1, c->exported[weight], result, user);
    return result;
}

static td_dtype kept_dtype(const conversion *c, uint32_t weight)
{
    return td_dtype_find(c->model->program->weights[weight]->dtype);
}

static bool linear_takes(td_dtype input, td_dtype weight)
{
    return td_dtype_has_blocks(weight) ||
           (input == TD_FLOAT32 && td_compute_dtype(weight) == TD_FLOAT32);
}

/* Appends the instruction, with the conversions that it needs before and after it. */
static void add_converted(const conversion *c, Td__Instruction *instruction)
{
    uint32_t table = TD_NO_WEIGHT;
    for (size_t i = 0; i < instruction->n_operands && !td_reads_only_shapes(instruction); i++) {
        Td__Operand **operand = &instruction->operands[i];
        uint32_t weight = td_operand_weight(c->model->program, *operand);
        if (weight == TD_NO_WEIGHT || c->exported[weight] == TD_NO_DTYPE)
            continue;
        bool of_layer = td_is_layer_weight(instruction, i);
        if (of_layer && strcmp(instruction->op, "embedding") == 0) {
            table = weight;
        } else if (!of_layer || !linear_takes(c->exported[weight], kept_dtype(c, weight))) {
            *operand = td_pool_copy(&c->model->pool, *operand, sizeof **operand);
            (*operand)->value = as_exported(c, weight, instruction);
        }
    }
    TD_MODEL_ADD(c->model, c->stage, instructions, instruction);
    if (table == TD_NO_WEIGHT || instruction->n_results != 1 || !instruction->results[0])
        return;
    /* Only the rows that were looked up are converted. */
    td_dtype kept = kept_dtype(c, table), rows = td_dtype_has_blocks(kept) ? TD_FLOAT32 : kept;
    if (rows == c->exported[table])
        return;
    uint32_t result = instruction->results[0];
    instruction->results[0] = new_value_as(c, result, rows);
    add_to(c, instruction->results[0], c->exported[table], result, instruction);
}

static void convert_graph(const conversion *c)
{
    Td__Stage *stage = c->stage;
    Td__Instruction **instructions = stage->instructions;
    size_t count = stage->n_instructions, weights = c->model->program->n_weights;
    stage->n_instructions = 0;
    for (size_t i = 0; i < count; i++)
        add_converted(c, instructions[i]);
    for (size_t i = 0; i < stage->n_updates; i++) {
        uint32_t *value = &stage->updates[i]->value;
        if (*value <= weights && c->exported[*value - 1] != TD_NO_DTYPE)
            *value = as_exported(c, *value - 1, &(Td__Instruction){.no_grad = true});
    }
    for (uint32_t i = 0; i < weights; i++)
        if (c->exported[i] != TD_NO_DTYPE)
            c->graph->values[i + 1].dtype = kept_dtype(c, i);
}

/* ---- The choice of each weight's dtype */

static bool is_floating_parameter(const td_export_tensor *tensor)
{
    return tensor->role == TD_PARAMETER && td_dtype_is_floating(tensor->info.dtype);
}

static bool has_frozen_matrix(const Td__Program *program, const td_archive *archive)
{
    for (size_t i = 0; i < program->n_weights; i++) {
        const td_export_tensor *tensor = archive->origins[i].tensor;
        if (is_floating_parameter(tensor) && tensor->info.rank >= 2 &&
            !program->weights[i]->trainable)
            return true;
    }
    return false;
}

/* NULL if it can be quantized. The caller frees it. */
static char *why_not_quantized(const td_array_info *info, const td_weight_use *use, td_dtype dtype)
{
    if (use->updated)
        return td_strdup("a call updates them");
    if (use->other_reader)
        return td_format("%s reads them, and only linear and embedding can", use->other_reader);
    if (!use->used)
        return td_strdup("the model does not read them");
    if (info->rank != 2 || info->shape[1] % td_traits(dtype)->block_size != 0)
        return td_format("their rows are not whole blocks of %u", td_traits(dtype)->block_size);
    return info->dtype == TD_FLOAT64 ? td_strdup("they are float64") : NULL;
}

/* One warning for each reason, which names the first weight that has it. Frees the reasons. */
static void report(td_model *model, char **reasons, const char *what)
{
    const Td__Program *program = model->program;
    for (size_t first = 0; first < program->n_weights; first++) {
        TD_AUTO_FREE char *reason = reasons[first];
        size_t more = 0;
        for (size_t i = first + 1; reason && i < program->n_weights; i++) {
            if (reasons[i] && strcmp(reasons[i], reason) == 0) {
                free(TD_TAKE(reasons[i]));
                more++;
            }
        }
        if (!reason)
            continue;
        TD_AUTO_FREE char *others = more ? td_format(" and %zu more", more) : td_strdup("");
        td_model_warn(model, "these weights are not %s, as %s: '%s'%s", what, reason,
                      td_excerpt_of_name(program->weights[first]->keys[0]).text, others);
    }
}

/* Sets the weights' dtypes. Gives each changed one's earlier dtype in `exported`. */
static void choose_dtypes(td_model *model, const td_archive *archive, td_dtype dtype,
                          td_dtype quantized, td_dtype *exported)
{
    const Td__Program *program = model->program;
    TD_AUTO_FREE td_weight_use *uses = td_weight_uses(model);
    TD_AUTO_FREE char **reasons = TD_NEW_ARRAY(char *, program->n_weights);
    bool spares_trainable = has_frozen_matrix(program, archive), any_quantized = false;
    for (size_t i = 0; i < program->n_weights; i++) {
        Td__Weight *weight = program->weights[i];
        const td_array_info *info = &archive->origins[i].tensor->info;
        if (!is_floating_parameter(archive->origins[i].tensor))
            continue;
        td_dtype kept = dtype && !uses[i].updated ? dtype : info->dtype;
        bool quantizes = quantized && info->rank >= 2;
        bool narrows = kept != info->dtype && td_dtype_size(kept) <= td_dtype_size(info->dtype);
        if (spares_trainable && weight->trainable && (quantizes || narrows)) {
            reasons[i] = td_strdup("they are trained beside frozen ones");
            kept = narrows ? info->dtype : kept;
        } else if (quantizes && !(reasons[i] = why_not_quantized(info, &uses[i], quantized))) {
            kept = quantized;
            weight->trainable = false;
            any_quantized = true;
        }
        exported[i] = kept == info->dtype ? TD_NO_DTYPE : info->dtype;
        weight->dtype = td_pool_text(&model->pool, td_dtype_name(kept));
    }
    report(model, reasons, td_dtype_name(quantized ? quantized : dtype));
    if (quantized && !any_quantized)
        td_model_warn(model, "no weight could be quantized");
}

void td_model_keep_as(td_model *model, const td_archive *archive, td_dtype dtype,
                      td_dtype quantized)
{
    const Td__Program *program = model->program;
    TD_AUTO_FREE td_dtype *exported = TD_NEW_ARRAY(td_dtype, program->n_weights);
    choose_dtypes(model, archive, dtype, quantized, exported);
    for (size_t i = 0; i < program->n_graphs; i++) {
        td_model_graph *graph = &model->graphs[i];
        convert_graph(&(conversion){model, graph, graph->graph->stages[0], exported});
    }
}
