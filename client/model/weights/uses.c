#include "client/model/weights/uses.h"

#include <string.h>

#include "common/memory.h"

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
        }
    }
    for (size_t i = 0; i < stage->n_updates; i++) {
        const Td__Update *update = stage->updates[i];
        uses[update->weight - 1].used = uses[update->weight - 1].updated = true;
        if (update->value <= program->n_weights)
            uses[update->value - 1].used = true;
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
