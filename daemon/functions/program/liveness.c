/* Finds the last use of each value in each stage. */
#include "daemon/functions/program/plan.h"

#define TO_THE_END UINT32_MAX

/* Instructions are counted from 1 through all stages, so no stage needs to reset these. */
typedef struct uses {
    uint32_t defined, last;
    uint32_t block; /* the start of the last block that it was an input of */
} uses;

typedef struct analysis {
    td_pool *pool;
    uses *values;
    uint32_t first; /* the count of the stage's first instruction */
} analysis;

static td_numbers results_of(const td_instruction *instruction)
{
    return (td_numbers){instruction->wire->results, instruction->wire->n_results};
}

static void add(td_numbers *numbers, uint32_t number)
{
    numbers->at[numbers->count++] = number;
}

static void find_last_uses(const analysis *a, const td_stage_plan *stage, const bool *kept)
{
    for (uint32_t i = 0; i < stage->count; i++) {
        td_numbers reads = stage->instructions[i].reads,
                   results = results_of(&stage->instructions[i]);
        for (size_t k = 0; k < reads.count; k++) {
            uses *value = &a->values[reads.at[k]];
            if (value->defined < a->first || !kept[reads.at[k]])
                value->last = a->first + i;
        }
        for (size_t k = 0; k < results.count; k++) {
            uint32_t number = results.at[k];
            a->values[number] = (uses){a->first + i, kept[number] ? TO_THE_END : a->first + i};
        }
    }
}

static void find_frees(const analysis *a, td_instruction *instruction, uint32_t place)
{
    const td_numbers lists[] = {instruction->reads, results_of(instruction)};
    instruction->frees.at = TD_POOL_ARRAY(a->pool, uint32_t, lists[0].count + lists[1].count);
    for (const td_numbers *list = lists; list < lists + TD_COUNT(lists); list++) {
        for (size_t k = 0; k < list->count; k++) {
            if (list->at[k] && a->values[list->at[k]].last == place)
                add(&instruction->frees, list->at[k]);
        }
    }
}

static const td_recomputed *plan_block(const analysis *a, const td_instruction *first,
                                       const td_instruction *stage_end, uint32_t place)
{
    td_recomputed *block = TD_POOL_NEW(a->pool, td_recomputed);
    size_t read_count = 0, result_count = 0;
    const td_instruction *end = first;
    for (; end < stage_end && end->wire->block == first->wire->block; end++) {
        read_count += end->reads.count;
        result_count += end->wire->n_results;
    }
    block->length = (size_t)(end - first);
    block->inputs.at = TD_POOL_ARRAY(a->pool, uint32_t, read_count);
    block->outputs.at = TD_POOL_ARRAY(a->pool, uint32_t, result_count);
    for (const td_instruction *i = first; i < end; i++) {
        for (size_t k = 0; k < i->reads.count; k++) {
            uses *value = &a->values[i->reads.at[k]];
            if (value->defined < place && value->block != place)
                add(&block->inputs, i->reads.at[k]);
            value->block = place;
        }
        td_numbers results = results_of(i);
        for (size_t k = 0; k < results.count; k++) {
            if (results.at[k] && a->values[results.at[k]].last >= place + block->length)
                add(&block->outputs, results.at[k]);
        }
    }
    return block;
}

void td_graph_plan_liveness(td_pool *pool, td_graph_plan *graph, const bool *kept,
                            td_numbers results)
{
    TD_AUTO_FREE uses *values = TD_NEW_ARRAY(uses, graph->wire->value_count);
    analysis a = {pool, values, 1};
    for (size_t s = 0; s <= graph->stage_count; s++) {
        td_stage_plan *stage = &graph->stages[s];
        find_last_uses(&a, stage, kept);
        for (size_t i = 0; s == graph->stage_count && i < results.count; i++)
            values[results.at[i]].last = TO_THE_END;
        for (size_t i = 0; s < graph->stage_count && i < graph->wire->stages[s]->n_updates; i++)
            values[graph->wire->stages[s]->updates[i]->value].last = TO_THE_END;

        td_instruction *all = stage->instructions;
        for (uint32_t i = 0; i < stage->count; i++) {
            find_frees(&a, &all[i], a.first + i);
            if (all[i].wire->block && (i == 0 || all[i].wire->block != all[i - 1].wire->block))
                all[i].block = plan_block(&a, &all[i], all + stage->count, a.first + i);
        }
        a.first += (uint32_t)stage->count;
    }
}
