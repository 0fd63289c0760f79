/* Reads instructions' operands, and writes new instructions. */
#pragma once

#include "client/model/model.h"

/* Item `i` of the values that it reads, of which there are `n_operands + 1`. It may be 0. */
static inline uint32_t td_value_read(const Td__Instruction *instruction, size_t i)
{
    if (i == instruction->n_operands)
        return instruction->condition;
    const Td__Operand *operand = instruction->operands[i];
    return operand->kind_case == TD__OPERAND__KIND_VALUE ? operand->value : 0;
}

#define EACH_READ(name, instruction)                                                        \
    for (uint32_t name##_at = 0, name; name##_at <= (instruction)->n_operands; name##_at++) \
        if ((name = td_value_read((instruction), name##_at)))

static inline bool td_value_is_weight(const td_model *model, uint32_t value)
{
    return value && value <= model->program->n_weights;
}

/* Whether it is one of `names`, which has a space before and after each. */
bool td_op_is_among(const Td__Instruction *instruction, const char *names);

/* The operand after this one and its items. */
Td__Operand **td_operand_after(Td__Operand **operand, Td__Operand **end);

/* The argument with that position or keyword, followed by its items. NULL if it is null or absent.
 */
Td__Operand **td_argument_at(const Td__Instruction *instruction, size_t position, const char *key);

/* The same for a value, and otherwise 0. */
uint32_t td_argument_value(const Td__Instruction *instruction, size_t position, const char *key);

/* The path of its submodule. */
const char *td_module_of(const td_model *model, const Td__Instruction *instruction);

/* For messages: "softmax in layers.3". It is in the model's pool. */
const char *td_instruction_words(td_model *model, const Td__Instruction *instruction);

/* Operands, for the function below. */
#define TD_OPERAND(member, KIND, ...)                                                             \
    {                                                                                             \
        PROTOBUF_C_MESSAGE_INIT(&td__operand__descriptor), .kind_case = TD__OPERAND__KIND_##KIND, \
                                                           .member = __VA_ARGS__                  \
    }
#define TD_VALUE(number) TD_OPERAND(value, VALUE, (number), .key = "")
#define TD_INTEGER(number) TD_OPERAND(integer, INTEGER, (number), .key = "")
#define TD_LIST(count) TD_OPERAND(list, LIST, (count), .key = "")
#define TD_KEYWORD(name, words) TD_OPERAND(text, TEXT, (char *)(words), .key = (name))

/* An instruction with one result, a new value. It is in no stage yet. */
Td__Instruction *td_instruction_new(td_model *model, td_model_graph *graph, const char *op,
                                    size_t count, const Td__Operand *operands);

/* Copies operands, so that changing them changes nothing else. */
Td__Operand **td_operands_copy(td_model *model, size_t count, Td__Operand *const *operands);
