#include "client/model/place/sequence.h"

#include "client/model/place/instructions.h"
#include "common/memory.h"

/* Sizes are capped, so that sums of them stay exact enough and never overflow. */
static const double most_elements = 1e13;
/* What sending a value costs besides its elements, in bytes. */
static const double value_overhead = 64;

static double times_size(double elements, int64_t size)
{
    return TD_MIN(elements * (double)TD_MAX(size, 0), most_elements);
}

static double bytes_of(td_dtype dtype, double elements)
{
    const td_dtype_traits *traits = td_traits(dtype);
    return dtype ? elements * traits->block_bytes / TD_MAX(traits->block_size, 1) : 8;
}

static double weight_elements(const Td__Weight *weight)
{
    double elements = 1;
    for (size_t i = 0; i < weight->n_shape; i++)
        elements = times_size(elements, weight->shape[i]);
    return elements;
}

uint64_t td_weight_bytes(const Td__Weight *weight)
{
    return (uint64_t)bytes_of(td_dtype_find(weight->dtype), weight_elements(weight));
}

/* Whether it reads a weight, or what was made of weights alone, and no other tensor. */
static bool prepares_weight(const td_model_graph *graph, const Td__Instruction *instruction,
                            const bool *of_weights)
{
    bool any = false;
    EACH_READ(value, instruction) {
        const td_model_value *known = &graph->values[value];
        if (!of_weights[value] && !(known->known && !known->dtype))
            return false;
        any |= of_weights[value];
    }
    return any;
}

/* For each instruction, the one just before which it is to run. That is itself, unless it prepares
 * a weight. Running later is always allowed, since values never change. */
static size_t *find_targets(const td_op_sequence *sequence, Td__Instruction **instructions)
{
    size_t count = sequence->count, value_count = sequence->graph->graph->value_count;
    TD_AUTO_FREE bool *of_weights = TD_NEW_ARRAY(bool, value_count);
    TD_AUTO_FREE bool *prepares = TD_NEW_ARRAY(bool, count);
    for (size_t i = 0; i < sequence->model->program->n_weights; i++)
        of_weights[i + 1] = true;
    /* A cache's tensors belong to their layers, as weights do. */
    const Td__Stage *stage = sequence->graph->graph->stages[0];
    for (size_t i = 0; i < stage->n_cached; i++)
        of_weights[stage->cached[i]->value] = true;
    for (size_t i = 0; i < count; i++) {
        prepares[i] = prepares_weight(sequence->graph, instructions[i], of_weights);
        for (size_t r = 0; r < instructions[i]->n_results; r++)
            of_weights[instructions[i]->results[r]] = prepares[i];
    }

    size_t *targets = TD_NEW_ARRAY(size_t, count);
    TD_AUTO_FREE size_t *needed = TD_NEW_ARRAY(size_t, value_count); /* a target + 1, or 0 */
    for (size_t i = count; i--;) {
        size_t first = SIZE_MAX;
        for (size_t r = 0; prepares[i] && r < instructions[i]->n_results; r++)
            if (needed[instructions[i]->results[r]])
                first = TD_MIN(first, needed[instructions[i]->results[r]] - 1);
        targets[i] = first == SIZE_MAX ? i : first;
        EACH_READ(value, instructions[i])
            if (!needed[value] || targets[i] < needed[value])
                needed[value] = targets[i] + 1;
    }
    return targets;
}

/* A stable counting sort by target. */
static void put_in_order(td_op_sequence *sequence, Td__Instruction **instructions)
{
    TD_AUTO_FREE size_t *targets = find_targets(sequence, instructions);
    TD_AUTO_FREE size_t *next = TD_NEW_ARRAY(size_t, sequence->count + 1);
    for (size_t i = 0; i < sequence->count; i++)
        next[targets[i] + 1]++;
    for (size_t i = 0; i < sequence->count; i++)
        next[i + 1] += next[i];
    for (size_t i = 0; i < sequence->count; i++) {
        size_t p = next[targets[i]]++;
        sequence->at[p].instruction = instructions[i];
        sequence->at[p].leader = p;
        sequence->at[p + 1].attached = targets[i] != i;
    }
}

static void measure_values(td_op_sequence *sequence)
{
    for (uint32_t value = 1; value < sequence->graph->graph->value_count; value++) {
        td_value_facts *facts = &sequence->values[value];
        const td_model_value *known = &sequence->graph->values[value];
        if (td_value_is_weight(sequence->model, value)) {
            const Td__Weight *weight = sequence->model->program->weights[value - 1];
            facts->elements = weight_elements(weight);
            facts->bytes = (double)td_weight_bytes(weight);
        } else if (known->known) {
            facts->elements = 1;
            for (size_t i = 0; known->dtype && i < known->rank; i++)
                facts->elements = times_size(facts->elements, known->sizes[i].example);
            facts->bytes = bytes_of(known->dtype, facts->elements);
        }
    }
}

/* A result of which the export says nothing is taken to be as large as the largest operand. */
static void note_instruction(td_op_sequence *sequence, size_t p)
{
    const Td__Instruction *instruction = sequence->at[p].instruction;
    td_value_facts largest = {.elements = 1, .bytes = 8};
    EACH_READ(value, instruction) {
        td_value_facts *facts = &sequence->values[value];
        if (!facts->reads++)
            facts->first_read = p;
        facts->last_read = p;
        if (facts->bytes > largest.bytes && !td_op_is_among(instruction, " $size $numel "))
            largest = *facts;
    }
    for (size_t r = 0; r < instruction->n_results; r++) {
        td_value_facts *facts = &sequence->values[instruction->results[r]];
        if (!instruction->results[r])
            continue;
        if (!sequence->graph->values[instruction->results[r]].known)
            *facts = (td_value_facts){.elements = largest.elements, .bytes = largest.bytes};
        facts->defined = p + 1;
    }
    sequence->at[p].work = td_estimate_work(sequence, instruction);
    sequence->work += sequence->at[p].work;
}

/* Inputs and results are left out, since they are sent wherever the cuts are. */
static void count_live_bytes(td_op_sequence *sequence)
{
    for (uint32_t value = 1; value < sequence->graph->graph->value_count; value++) {
        const td_value_facts *facts = &sequence->values[value];
        if (facts->defined && facts->reads) {
            sequence->at[facts->defined].live += facts->bytes + value_overhead;
            sequence->at[facts->last_read + 1].live -= facts->bytes + value_overhead;
        }
    }
    for (size_t p = 1; p <= sequence->count; p++) {
        sequence->at[p].live = TD_MAX(sequence->at[p].live + sequence->at[p - 1].live, 0);
        sequence->mean_live += sequence->at[p].live / (double)sequence->count;
    }
}

static void mark_updates(td_op_sequence *sequence, const Td__Stage *stage)
{
    TD_AUTO_FREE int64_t *change = TD_NEW_ARRAY(int64_t, sequence->count + 2);
    for (size_t i = 0; i < stage->n_updates; i++) {
        const td_value_facts *weight = &sequence->values[stage->updates[i]->weight];
        if (weight->reads) {
            change[weight->first_read + 1]++;
            change[TD_MAX(weight->last_read + 1,
                          sequence->values[stage->updates[i]->value].defined)]--;
        }
    }
    int64_t open = 0;
    for (size_t p = 0; p < sequence->count; p++)
        sequence->at[p].updating = (open += change[p]) > 0;
}

static uint64_t symbols_of(const td_model_value *value)
{
    uint64_t symbols = 0;
    for (size_t d = 0; value->dtype && d < value->rank; d++)
        symbols |= value->sizes[d].symbols;
    return symbols;
}

/* Marks which values are made of a cache's tensors, and grow with them. */
static void follow_cache(const td_op_sequence *sequence, bool *grows)
{
    const td_model_graph *graph = sequence->graph;
    uint64_t lengths = 0;
    for (size_t i = 0; i < graph->graph->n_cached_sizes; i++) {
        const Td__CachedSize *size = graph->graph->cached_sizes[i];
        lengths |= size->input ? 0 : graph->values[size->value].sizes->symbols;
    }
    for (size_t p = 0; p < sequence->count; p++) {
        const Td__Instruction *instruction = sequence->at[p].instruction;
        bool reads = false;
        EACH_READ(value, instruction)
            reads |= grows[value] && !td_op_is_among(instruction, " $size $numel ");
        for (size_t r = 0; reads && r < instruction->n_results; r++) {
            const td_model_value *result = &graph->values[instruction->results[r]];
            if (instruction->results[r] && (!result->known || (symbols_of(result) & lengths)))
                grows[instruction->results[r]] = true;
        }
    }
}

static void mark_cache(td_op_sequence *sequence, const Td__Stage *stage)
{
    size_t value_count = sequence->graph->graph->value_count;
    TD_AUTO_FREE bool *grows = TD_NEW_ARRAY(bool, value_count);
    TD_AUTO_FREE int64_t *change = TD_NEW_ARRAY(int64_t, sequence->count + 2);
    for (size_t i = 0; i < stage->n_cached; i++) {
        const td_value_facts *past = &sequence->values[stage->cached[i]->value];
        size_t next = sequence->values[stage->cached[i]->next].defined;
        grows[stage->cached[i]->value] = true;
        if (past->reads && next) {
            change[TD_MIN(past->first_read + 1, next)]++;
            change[TD_MAX(past->last_read + 1, next)]--;
        }
    }
    follow_cache(sequence, grows);
    for (size_t value = 1; value < value_count; value++) {
        const td_value_facts *facts = &sequence->values[value];
        if (grows[value] && facts->defined && facts->reads) {
            change[facts->defined]++;
            change[facts->last_read + 1]--;
        }
    }
    int64_t open = 0;
    for (size_t p = 0; p < sequence->count; p++) {
        sequence->at[p].caching = (open += change[p]) > 0;
        sequence->at[p].updating |= sequence->at[p].caching;
    }
}

void td_op_sequence_init(td_op_sequence *sequence, td_model *model, td_model_graph *graph)
{
    const Td__Stage *stage = graph->graph->stages[0];
    *sequence = (td_op_sequence){
        .model = model,
        .graph = graph,
        .count = stage->n_instructions,
        .at = TD_NEW_ARRAY(td_op_position, stage->n_instructions + 1),
        .values = TD_NEW_ARRAY(td_value_facts, graph->graph->value_count),
    };
    put_in_order(sequence, stage->instructions);
    measure_values(sequence);
    for (size_t p = 0; p < sequence->count; p++)
        note_instruction(sequence, p);
    count_live_bytes(sequence);
    mark_updates(sequence, stage);
    if (stage->n_cached)
        mark_cache(sequence, stage);
}

void td_op_sequence_clear(td_op_sequence *sequence)
{
    free(sequence->at);
    free(sequence->values);
    *sequence = (td_op_sequence){0};
}
