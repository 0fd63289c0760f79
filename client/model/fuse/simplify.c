#include "client/model/fuse/simplify.h"

#include <string.h>
#include <uthash.h>

#include "client/model/place/instructions.h"
#include "common/memory.h"

const td_model_value *td_stated_tensor(const td_model_graph *graph, uint32_t value)
{
    const td_model_value *known = &graph->values[value];
    return value && known->known && known->dtype && !known->misstated ? known : NULL;
}

/* ---- Uses */

static void find_escapes(td_rewriter *r)
{
    const Td__Graph *graph = r->graph->graph;
    for (size_t i = 0; i < graph->n_results; i++)
        if (graph->results[i]->kind_case == TD__OPERAND__KIND_VALUE)
            r->uses[graph->results[i]->value].escapes = true;
    for (size_t i = 0; i < graph->n_epilogue; i++)
        EACH_READ(value, graph->epilogue[i])
            r->uses[value].escapes = true;
    for (size_t i = 0; i < graph->n_joined; i++)
        r->uses[graph->joined[i]].escapes = true;
    for (size_t i = 0; i < graph->n_cached_sizes; i++)
        r->uses[graph->cached_sizes[i]->next].escapes = true;
    for (size_t i = 0; i < r->stage->n_cached; i++)
        r->uses[r->stage->cached[i]->next].escapes = true;
    for (size_t i = 0; i < r->stage->n_updates; i++)
        r->uses[r->stage->updates[i]->value].escapes = true;
}

static void find_beginning(td_rewriter *r, const char *module)
{
    size_t length = strlen(module);
    for (size_t i = 0; i < r->stage->n_instructions; i++) {
        const Td__Instruction *instruction = r->stage->instructions[i];
        const char *path = td_module_of(r->model, instruction);
        if (instruction->n_results && instruction->results[0] &&
            strncmp(path, module, length) == 0 && (!path[length] || path[length] == '.')) {
            r->uses[instruction->results[0]].begins_module = true;
            return;
        }
    }
}

void td_rewriter_init(td_rewriter *r, td_model *model, td_model_graph *graph, size_t kept_count,
                      const char *const *kept)
{
    size_t count = graph->graph->value_count;
    *r = (td_rewriter){model, graph, graph->graph->stages[0], TD_NEW_ARRAY(td_value_use, count),
                       count};
    find_escapes(r);
    for (size_t i = 0; i < kept_count; i++)
        find_beginning(r, kept[i]);
}

void td_rewriter_clear(td_rewriter *r)
{
    free(r->uses);
}

/* One without results is a check. */
static bool is_needed(const td_rewriter *r, const Td__Instruction *instruction)
{
    bool needed = instruction->n_results == 0;
    for (size_t i = 0; i < instruction->n_results; i++) {
        const td_value_use *use = &r->uses[instruction->results[i]];
        needed |= instruction->results[i] && (use->reads || use->escapes);
    }
    return needed;
}

void td_remove_unused(td_rewriter *r)
{
    size_t count = r->graph->graph->value_count, capacity = r->count;
    TD_RESERVE(r->uses, capacity, count);
    for (size_t i = 0; i < count; i++) {
        if (i >= r->count)
            r->uses[i] = (td_value_use){0};
        r->uses[i].reads = 0;
    }
    r->count = count;

    Td__Instruction **all = r->stage->instructions;
    for (size_t i = r->stage->n_instructions; i--;) {
        if (!is_needed(r, all[i])) {
            all[i] = NULL;
            continue;
        }
        EACH_READ(value, all[i])
            r->uses[value].reads++;
        for (size_t k = 0; k < all[i]->n_results; k++)
            r->uses[all[i]->results[k]].producer = all[i];
    }
    size_t kept = 0;
    for (size_t i = 0; i < r->stage->n_instructions; i++)
        if (all[i])
            all[kept++] = all[i];
    r->stage->n_instructions = kept;
}

/* ---- Instructions that repeat a value */

typedef struct seen_instruction {
    uint32_t result;
    UT_hash_handle hh;
    uint8_t packed[];
} seen_instruction;

typedef struct repeat_finder {
    td_rewriter *rewriter;
    bool shares_views;
    uint32_t *earlier; /* by number: the value that stands for it, or 0 */
    bool *of_weights;  /* by number: it is made of weights alone */
    seen_instruction *seen;
} repeat_finder;

static void clear_finder(repeat_finder *f)
{
    TD_HASH_DRAIN(item, f->seen)
        free(item);
    free(f->earlier);
    free(f->of_weights);
}

static bool has_integer(const Td__Instruction *instruction, size_t position, int64_t number)
{
    const Td__Operand *operand = instruction->operands[position];
    return !*operand->key && operand->kind_case == TD__OPERAND__KIND_INTEGER &&
           operand->integer == number;
}

/* Under no_grad it would also cut off the gradient. */
static bool gives_its_argument(const td_rewriter *r, const Td__Instruction *instruction)
{
    uint32_t input = instruction->n_operands ? td_value_read(instruction, 0) : 0;
    if (!input || td_value_is_weight(r->model, input) || instruction->no_grad ||
        instruction->condition)
        return false;
    if (td_op_is_among(instruction, " slice "))
        return instruction->n_operands == 5 && has_integer(instruction, 2, 0) &&
               has_integer(instruction, 3, INT64_MAX) && has_integer(instruction, 4, 1);
    if (!td_op_is_among(instruction, " to "))
        return td_op_is_among(instruction, " $same ");
    const td_model_value *known = td_stated_tensor(r->graph, input);
    const Td__Operand *dtype = instruction->operands[instruction->n_operands - 1];
    return known && instruction->n_operands == 2 && dtype->kind_case == TD__OPERAND__KIND_TEXT &&
           td_dtype_find(dtype->text) == known->dtype;
}

/* Sharing a result that has elements of its own would keep them for longer. A view of a weight is
 * made again, so that it does not have to travel. */
static bool may_be_shared(const repeat_finder *f, const Td__Instruction *instruction)
{
    if (*instruction->op == '$')
        return !td_op_is_among(instruction, " $same $choose ");
    return f->shares_views && td_op_is_among(instruction, " slice unsqueeze ") &&
           instruction->n_operands && !f->of_weights[td_value_read(instruction, 0)];
}

/* The same instruction from before, or else NULL, and it is noted. A requirement that has held
 * once holds again, whatever its message. */
static const seen_instruction *find_or_note(repeat_finder *f, const Td__Instruction *instruction)
{
    Td__Instruction bare = *instruction;
    bare.module = 0;
    bare.n_results = 0;
    if (td_op_is_among(instruction, " $require "))
        bare.n_operands = TD_MIN(bare.n_operands, 1);
    size_t size = td__instruction__get_packed_size(&bare);
    seen_instruction *item = td_allocate(1, sizeof *item + size), *found = NULL;
    td__instruction__pack(&bare, item->packed);
    HASH_FIND(hh, f->seen, item->packed, size, found);
    if (found) {
        free(item);
        return found;
    }
    item->result = instruction->n_results ? instruction->results[0] : 0;
    HASH_ADD_KEYPTR(hh, f->seen, item->packed, size, item);
    return NULL;
}

static void read_earlier_values(repeat_finder *f, Td__Instruction *instruction)
{
    bool changes = false, reads = false, of_weights = true;
    EACH_READ(value, instruction) {
        changes |= f->earlier[value] != 0;
        reads = true;
        of_weights &= f->of_weights[value];
    }
    for (size_t i = 0; i < instruction->n_results; i++)
        f->of_weights[instruction->results[i]] = reads && of_weights;
    if (!changes)
        return;
    instruction->operands =
        td_operands_copy(f->rewriter->model, instruction->n_operands, instruction->operands);
    for (size_t i = 0; i < instruction->n_operands; i++)
        if (f->earlier[td_value_read(instruction, i)])
            instruction->operands[i]->value = f->earlier[instruction->operands[i]->value];
    if (f->earlier[instruction->condition])
        instruction->condition = f->earlier[instruction->condition];
}

static bool is_repeated(repeat_finder *f, const Td__Instruction *instruction)
{
    td_rewriter *r = f->rewriter;
    if (instruction->n_results == 0)
        return may_be_shared(f, instruction) && find_or_note(f, instruction);
    uint32_t result = instruction->results[0], same = 0;
    if (instruction->n_results > 1 || !result)
        return false;
    if (gives_its_argument(r, instruction)) {
        same = td_value_read(instruction, 0);
    } else if (may_be_shared(f, instruction)) {
        const seen_instruction *seen = find_or_note(f, instruction);
        same = seen ? seen->result : 0;
    }
    if (!same || r->uses[result].escapes || r->uses[result].begins_module)
        return false;
    if (!r->graph->values[same].known)
        r->graph->values[same] = r->graph->values[result];
    f->earlier[result] = same;
    return true;
}

void td_remove_repeated(td_rewriter *r, bool shares_views)
{
    TD_CLEANUP(clear_finder)
    repeat_finder f = {r, shares_views, TD_NEW_ARRAY(uint32_t, r->count),
                       TD_NEW_ARRAY(bool, r->count)};
    for (size_t i = 0; i < r->model->program->n_weights; i++)
        f.of_weights[i + 1] = true;
    size_t kept = 0;
    for (size_t i = 0; i < r->stage->n_instructions; i++) {
        Td__Instruction *instruction = r->stage->instructions[i];
        read_earlier_values(&f, instruction);
        if (!is_repeated(&f, instruction))
            r->stage->instructions[kept++] = instruction;
    }
    r->stage->n_instructions = kept;
}
