#include "client/model/place/instructions.h"

#include <string.h>

#include "common/memory.h"

bool td_op_is_among(const Td__Instruction *instruction, const char *names)
{
    size_t length = strlen(instruction->op);
    for (const char *at = names; length && (at = strstr(at + 1, instruction->op));)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

Td__Operand **td_operand_after(Td__Operand **operand, Td__Operand **end)
{
    for (uint64_t left = 1; left && operand < end; left--, operand++) {
        if ((*operand)->kind_case == TD__OPERAND__KIND_LIST)
            left += (*operand)->list;
        else if ((*operand)->kind_case == TD__OPERAND__KIND_MAP)
            left += (*operand)->map;
    }
    return operand;
}

Td__Operand **td_argument_at(const Td__Instruction *instruction, size_t position, const char *key)
{
    if (!instruction->n_operands)
        return NULL;
    Td__Operand **at = instruction->operands, **end = at + instruction->n_operands;
    for (size_t i = 0; at < end; i++, at = td_operand_after(at, end))
        if (*(*at)->key ? !strcmp((*at)->key, key) : i == position)
            return (*at)->kind_case == TD__OPERAND__KIND__NOT_SET ? NULL : at;
    return NULL;
}

uint32_t td_argument_value(const Td__Instruction *instruction, size_t position, const char *key)
{
    Td__Operand **argument = td_argument_at(instruction, position, key);
    return argument && (*argument)->kind_case == TD__OPERAND__KIND_VALUE ? (*argument)->value : 0;
}

const char *td_module_of(const td_model *model, const Td__Instruction *instruction)
{
    const Td__Program *program = model->program;
    return instruction->module < program->n_modules ? program->modules[instruction->module] : "";
}

const char *td_instruction_words(td_model *model, const Td__Instruction *instruction)
{
    const char *path = td_module_of(model, instruction);
    TD_AUTO_FREE char *words =
        td_format("%s in %.500s", instruction->op + (*instruction->op == '$'),
                  *path ? path : "the model's forward");
    return td_pool_text(&model->pool, words);
}

Td__Instruction *td_instruction_new(td_model *model, td_model_graph *graph, const char *op,
                                    size_t count, const Td__Operand *operands)
{
    Td__Instruction *instruction = TD_MODEL_NEW(model, Td__Instruction, td__instruction);
    instruction->op = (char *)op;
    for (size_t i = 0; i < count; i++)
        TD_MODEL_ADD(model, instruction, operands,
                     td_pool_copy(&model->pool, &operands[i], sizeof *operands));
    TD_MODEL_ADD(model, instruction, results, td_model_new_value(graph));
    return instruction;
}

Td__Operand **td_operands_copy(td_model *model, size_t count, Td__Operand *const *operands)
{
    Td__Operand **copies = NULL;
    for (size_t i = 0; i < count; i++) {
        copies = td_model_grow(model, copies, i, sizeof *copies);
        copies[i] = td_pool_copy(&model->pool, operands[i], sizeof **operands);
    }
    return copies;
}
