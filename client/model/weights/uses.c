#include "client/model/weights/uses.h"

#include <string.h>

#include "common/memory.h"

bool td_reads_only_shapes(const Td__Instruction *instruction)
{
    return strcmp(instruction->op, "$size") == 0 || strcmp(instruction->op, "$numel") == 0;
}

bool td_is_layer_weight(const Td__Instruction *instruction, size_t operand)
{
    if (strcmp(instruction->op, "linear") != 0 && strcmp(instruction->op, "embedding") != 0)
        return false;
    const char *key = instruction->operands[operand]->key;
    return *key ? strcmp(key, "weight") == 0 : operand == 1;
}

static void note_stage(const Td__Program *program, const Td__Stage *stage, td_weight_use *uses)
{
    for (size_t i = 0; i < stage->n_instructions; i++) {
        const Td__Instruction *instruction = stage->instructions[i];
        for (size_t k = 0; k < instruction->n_operands; k++) {
            uint32_t weight = td_operand_weight(program, instruction->operands[k]);
            if (weight == TD_NO_WEIGHT)
                continue;
            uses[weight].used = true;
            uses[weight].embedded |= strcmp(instruction->op, "embedding") == 0;
            if (!td_is_layer_weight(instruction, k) && !td_reads_only_shapes(instruction))
                uses[weight].other_reader = instruction->op;
        }
    }
    for (size_t i = 0; i < stage->n_updates; i++) {
        const Td__Update *update = stage->updates[i];
        uses[update->weight - 1].used = uses[update->weight - 1].updated = true;
        if (update->value <= program->n_weights) {
            uses[update->value - 1].used = true;
            uses[update->value - 1].other_reader = "copy_";
        }
    }
}

td_weight_use *td_weight_uses(const td_model *model)
{
    const Td__Program *program = model->program;
    td_weight_use *uses = TD_NEW_ARRAY(td_weight_use, program->n_weights);
    for (size_t i = 0; i < program->n_graphs; i++)
        note_stage(program, program->graphs[i]->stages[0], uses);
    return uses;
}
