#include "client/model/cache.h"

#include <string.h>

#include "client/model/place/instructions.h"
#include "common/memory.h"

enum {
    PROGRAM_VERSION = 2
};

/* The symbols beyond the first 63 share a bit, which so tells nothing. */
static const uint64_t other_symbols = 1ULL << 63;

/* A tree among a list of operands. */
typedef struct operand_range {
    Td__Operand **start, **end;
} operand_range;

/* A cached size, and the sizes of the export that it stands for. */
typedef struct shared_size {
    const td_model_size *past, *next;
    uint32_t value;
} shared_size;

typedef struct cache_maker {
    td_model *model;
    td_model_graph *graph;
    Td__Stage *stage;
    Td__CachedTensor **cached; /* by the number of the past value */
    shared_size *sizes;
    size_t size_count, size_capacity;
} cache_maker;

static void clear_maker(cache_maker *m)
{
    free((void *)m->cached);
    free(m->sizes);
}

static operand_range find_tree(Td__Operand **operands, size_t count, const char *key)
{
    for (Td__Operand **at = operands, **after; count && at < operands + count; at = after) {
        after = td_operand_after(at, operands + count);
        if (strcmp((*at)->key, key) == 0)
            return (operand_range){at, after};
    }
    return (operand_range){0};
}

static void remove_operands(Td__Operand **operands, size_t *count, operand_range range)
{
    memmove((void *)range.start, (void *)range.end,
            (size_t)(operands + *count - range.end) * sizeof(Td__Operand *));
    *count -= (size_t)(range.end - range.start);
}

static bool is_same_size(const td_model_size *a, const td_model_size *b)
{
    return a->example == b->example && a->symbols == b->symbols && a->is_symbol == b->is_symbol &&
           !(a->symbols & other_symbols);
}

/* ---- The tensors and their sizes */

/* A size that a call leaves as it is, such as the batch's, comes from an input that has it too. */
static td_status find_start(const cache_maker *m, const td_model_size *size, Td__CachedSize *cached,
                            const char *name, td_error *err)
{
    const Td__Graph *graph = m->graph->graph;
    for (size_t i = 0; size->is_symbol && i < graph->n_inputs; i++) {
        uint32_t input = graph->inputs[i]->value;
        const td_model_value *known = &m->graph->values[input];
        for (uint32_t d = 0; !m->cached[input] && known->dtype && d < known->rank; d++) {
            if (is_same_size(&known->sizes[d], size)) {
                cached->input = input;
                cached->dim = d;
                return TD_OK;
            }
        }
    }
    return td_fail(err, TD_UNSUPPORTED,
                   "%s has a dynamic size that neither grows nor is that of another input, so a "
                   "new cache cannot know it",
                   name);
}

static td_status add_size(cache_maker *m, const Td__CachedTensor *tensor, size_t dim,
                          const char *name, uint32_t *value, td_error *err)
{
    td_model_size *past = &m->graph->values[tensor->value].sizes[dim];
    td_model_size *next = &m->graph->values[tensor->next].sizes[dim];
    for (size_t i = 0; i < m->size_count; i++) {
        *value = m->sizes[i].value;
        if (is_same_size(m->sizes[i].past, past) && is_same_size(m->sizes[i].next, next))
            return TD_OK;
    }
    Td__CachedSize *size = TD_MODEL_NEW(m->model, Td__CachedSize, td__cached_size);
    if (is_same_size(past, next))
        TD_TRY(find_start(m, past, size, name, err));
    *value = size->value = size->next = td_model_new_value(m->graph);
    m->graph->values[size->value] = (td_model_value){.known = true, .sizes = past};
    if (!size->input) {
        Td__Instruction *measure =
            td_instruction_new(m->model, m->graph, "$size", 2,
                               (Td__Operand[]){TD_VALUE(tensor->next), TD_INTEGER((int64_t)dim)});
        size->next = measure->results[0];
        m->graph->values[size->next] = (td_model_value){.known = true, .sizes = next};
        TD_MODEL_ADD(m->model, m->stage, instructions, measure);
    }
    TD_MODEL_ADD(m->model, m->graph->graph, cached_sizes, size);
    TD_RESERVE(m->sizes, m->size_capacity, m->size_count + 1);
    m->sizes[m->size_count++] = (shared_size){past, next, size->value};
    return TD_OK;
}

static td_status describe_tensor(cache_maker *m, const Td__Input *input, td_error *err)
{
    Td__CachedTensor *tensor = m->cached[input->value];
    const td_model_value past = m->graph->values[tensor->value];
    const td_model_value next = m->graph->values[tensor->next];
    if (!past.dtype || !next.known || past.dtype != next.dtype || past.rank != next.rank)
        return td_fail(err, TD_INVALID,
                       "%s and its result must be tensors of one dtype and number of dimensions",
                       input->name);
    tensor->dtype = input->dtype;
    for (size_t d = 0; d < past.rank; d++) {
        Td__Operand size = TD_INTEGER(past.sizes[d].example);
        if (past.sizes[d].symbols) {
            size = (Td__Operand)TD_VALUE(0);
            TD_TRY(add_size(m, tensor, d, input->name, &size.value, err));
        } else if (!is_same_size(&past.sizes[d], &next.sizes[d])) {
            return td_fail(err, TD_INVALID,
                           "a call changes dimension %zu of %s, which the export has fixed; make "
                           "it dynamic, with an example of at least 2",
                           d, input->name);
        }
        TD_MODEL_ADD(m->model, tensor, shape, td_pool_copy(&m->model->pool, &size, sizeof size));
    }
    return TD_OK;
}

static td_status pair_tensors(cache_maker *m, operand_range past, operand_range next, td_error *err)
{
    bool same = past.end - past.start == next.end - next.start;
    for (ptrdiff_t i = 0; same && i < past.end - past.start; i++) {
        const Td__Operand *a = past.start[i], *b = next.start[i];
        bool has_items =
            a->kind_case == TD__OPERAND__KIND_LIST || a->kind_case == TD__OPERAND__KIND_MAP;
        same = a->kind_case == b->kind_case && strcmp(a->key, b->key) == 0 &&
               (!has_items || a->list == b->list);
        if (!same || a->kind_case != TD__OPERAND__KIND_VALUE)
            continue;
        Td__CachedTensor *tensor = TD_MODEL_NEW(m->model, Td__CachedTensor, td__cached_tensor);
        tensor->value = a->value;
        tensor->next = b->value;
        TD_MODEL_ADD(m->model, m->stage, cached, m->cached[a->value] = tensor);
    }
    if (!same || !m->stage->n_cached)
        return td_fail(err, TD_INVALID,
                       "the argument and the result must be the same tree of tensors");
    return TD_OK;
}

/* The parameter becomes one input, which is the conversation's handle. */
static void replace_inputs(cache_maker *m, operand_range parameter)
{
    Td__Graph *graph = m->graph->graph;
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_inputs; i++) {
        if (!m->cached[graph->inputs[i]->value])
            graph->inputs[kept++] = graph->inputs[i];
    }
    Td__Input *handle = graph->inputs[kept] = TD_MODEL_NEW(m->model, Td__Input, td__input);
    graph->n_inputs = kept + 1;
    graph->cache = handle->value = td_model_new_value(m->graph);
    handle->name = (*parameter.start)->key;
    handle->dtype = td_pool_text(&m->model->pool, "uint8");
    handle->rank = 1;
    (*parameter.start)->kind_case = TD__OPERAND__KIND_VALUE;
    (*parameter.start)->value = handle->value;
    parameter.start++;
    remove_operands(graph->parameters, &graph->n_parameters, parameter);
}

/* ---- Instructions that read those sizes */

static bool is_same_operand(const Td__Operand *a, const Td__Operand *b)
{
    return a->kind_case == b->kind_case &&
           (a->kind_case == TD__OPERAND__KIND_VALUE     ? a->value == b->value
            : a->kind_case == TD__OPERAND__KIND_INTEGER ? a->integer == b->integer
                                                        : false);
}

/* What an instruction is known to give, or NULL. */
static const Td__Operand *fold(const cache_maker *m, const Td__Instruction *instruction)
{
    static const Td__Operand holds = TD_OPERAND(boolean, BOOLEAN, true, .key = "");
    Td__Operand *const *operands = instruction->operands;
    if (instruction->n_operands != 2 || instruction->n_results != 1)
        return NULL;
    if (td_op_is_among(instruction, " $eq ") && is_same_operand(operands[0], operands[1]))
        return &holds;
    if (!td_op_is_among(instruction, " $size ") ||
        operands[1]->kind_case != TD__OPERAND__KIND_INTEGER)
        return NULL;
    const Td__CachedTensor *tensor = m->cached[td_value_read(instruction, 0)];
    uint64_t dim = (uint64_t)operands[1]->integer;
    return tensor && dim < tensor->n_shape ? tensor->shape[dim] : NULL;
}

static void substitute(cache_maker *m, Td__Instruction *instruction, const Td__Operand **known)
{
    for (size_t k = 0; k < instruction->n_operands; k++) {
        const Td__Operand *same = known[td_value_read(instruction, k)];
        if (!same)
            continue;
        Td__Operand *copy = td_pool_copy(&m->model->pool, same, sizeof *same);
        copy->key = instruction->operands[k]->key;
        instruction->operands =
            td_operands_copy(m->model, instruction->n_operands, instruction->operands);
        instruction->operands[k] = copy;
    }
}

/* The stage that checks the inputs so needs none of the cache's tensors. Most of those checks then
 * compare a size with itself, and are left out. */
static void read_cached_sizes(cache_maker *m)
{
    const Td__Graph *graph = m->graph->graph;
    TD_AUTO_FREE const Td__Operand **known = TD_NEW_ARRAY(const Td__Operand *, graph->value_count);
    TD_AUTO_FREE bool *named = TD_NEW_ARRAY(bool, graph->value_count);
    for (size_t i = 0; i < graph->n_results; i++) {
        if (graph->results[i]->kind_case == TD__OPERAND__KIND_VALUE)
            named[graph->results[i]->value] = true;
    }
    for (size_t i = 0; i < graph->n_cached_sizes; i++)
        named[graph->cached_sizes[i]->next] = true;
    for (size_t i = 0; i < m->stage->n_instructions; i++)
        named[m->stage->instructions[i]->condition] = true;
    size_t kept = 0;
    for (size_t i = 0; i < m->stage->n_instructions; i++) {
        Td__Instruction *instruction = m->stage->instructions[i];
        substitute(m, instruction, known);
        const Td__Operand *result = fold(m, instruction);
        if (result && !named[instruction->results[0]] && !instruction->condition) {
            known[instruction->results[0]] = result;
            continue;
        }
        if (result) {
            instruction->op = td_pool_text(&m->model->pool, "$same");
            instruction->operands = td_operands_copy(m->model, instruction->n_operands = 1,
                                                     (Td__Operand *const *)&result);
        }
        const Td__Operand *first = instruction->n_operands ? instruction->operands[0] : NULL;
        if (!first || !td_op_is_among(instruction, " $require ") ||
            first->kind_case != TD__OPERAND__KIND_BOOLEAN || !first->boolean)
            m->stage->instructions[kept++] = instruction;
    }
    m->stage->n_instructions = kept;
}

/* Moves the instructions from `first` on, which measure new values, to just after what gives them.
 */
static void measure_early(Td__Stage *stage, size_t first)
{
    for (size_t i = first; i < stage->n_instructions; i++) {
        Td__Instruction *measure = stage->instructions[i];
        size_t place = i;
        for (bool found = false; place > 0; place--) {
            const Td__Instruction *before = stage->instructions[place - 1];
            for (size_t r = 0; r < before->n_results; r++)
                found |= before->results[r] == td_value_read(measure, 0);
            if (found) {
                measure->module = before->module;
                break;
            }
            stage->instructions[place] = stage->instructions[place - 1];
        }
        stage->instructions[place] = measure;
    }
}

static td_status keep_cache(td_model *model, td_model_graph *graph, const char *key,
                            operand_range parameter, td_error *err)
{
    Td__Graph *wire = graph->graph;
    bool is_map = wire->n_results && wire->results[0]->kind_case == TD__OPERAND__KIND_MAP &&
                  td_operand_after(wire->results, wire->results + wire->n_results) ==
                      wire->results + wire->n_results;
    operand_range result =
        is_map ? find_tree(wire->results + 1, wire->n_results - 1, key) : (operand_range){0};
    if (!result.start)
        return td_fail(err, TD_INVALID, "the model must return a dict with that key");
    /* There is room for the values that are added: two for each dimension, and the handle. */
    size_t most = wire->value_count + (wire->n_inputs + 1) * 2 * TD_MAX_RANK;
    TD_CLEANUP(clear_maker)
    cache_maker m = {model, graph, wire->stages[0], TD_NEW_ARRAY(Td__CachedTensor *, most)};
    TD_TRY(pair_tensors(&m, parameter, result, err));
    size_t instructions = m.stage->n_instructions;
    for (size_t i = 0; i < wire->n_inputs; i++) {
        if (m.cached[wire->inputs[i]->value])
            TD_TRY(describe_tensor(&m, wire->inputs[i], err));
    }
    measure_early(m.stage, instructions);
    replace_inputs(&m, parameter);
    remove_operands(wire->results, &wire->n_results, result);
    wire->results[0]->map--;
    read_cached_sizes(&m);
    return TD_OK;
}

td_status td_model_keep_cache(td_model *model, const char *key, td_error *err)
{
    for (size_t g = 0; g < model->program->n_graphs; g++) {
        const Td__Graph *graph = model->graphs[g].graph;
        operand_range parameter = find_tree(graph->parameters, graph->n_parameters, key);
        if (!parameter.start && g == 0)
            return td_fail(err, TD_INVALID, "--cache: the model has no argument '%.200s'", key);
        if (parameter.start && keep_cache(model, &model->graphs[g], key, parameter, err) != TD_OK)
            return td_error_prefix(err, "--cache %.200s", key);
    }
    model->program->version = PROGRAM_VERSION;
    return TD_OK;
}
