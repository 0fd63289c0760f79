/* Writes a graph's stages, once its instructions have workers. */
#include "client/model/place/instructions.h"
#include "client/model/place/sequence.h"
#include "common/memory.h"

/* Stages are numbered from 1 here, so that 0 is none. */
typedef struct stage_writer {
    td_model *model;
    td_model_graph *graph;
    size_t *latest;   /* for each worker, its last stage so far */
    uint32_t *copies; /* for each weight's value, the one that other workers read, or 0 */
    size_t
        *stage_of; /* for each value, the stage that gives it; for a weight, the last to read it */
    bool *spread;  /* for each weight's value, whether several stages read it */
} stage_writer;

static void clear_writer(stage_writer *writer)
{
    free(writer->latest);
    free(writer->copies);
    free(writer->stage_of);
    free(writer->spread);
}

static Td__Weight *weight_of(const td_model *model, uint32_t value)
{
    return model->program->weights[value - 1];
}

void td_place_weights_by_use(const td_op_sequence *sequence)
{
    for (uint32_t value = 1; td_value_is_weight(sequence->model, value); value++) {
        const td_value_facts *facts = &sequence->values[value];
        if (facts->reads && weight_of(sequence->model, value)->worker == TD_UNPLACED)
            weight_of(sequence->model, value)->worker = sequence->at[facts->first_read].worker;
    }
    const Td__Stage *stage = sequence->graph->graph->stages[0];
    for (size_t i = 0; i < stage->n_updates; i++) {
        Td__Weight *weight = weight_of(sequence->model, stage->updates[i]->weight);
        size_t defined = sequence->values[stage->updates[i]->value].defined;
        if (defined && weight->worker == TD_UNPLACED)
            weight->worker = sequence->at[defined - 1].worker;
    }
}

static size_t add_stage(stage_writer *writer, uint32_t worker)
{
    Td__Stage *stage = TD_MODEL_NEW(writer->model, Td__Stage, td__stage);
    stage->worker = worker;
    TD_MODEL_ADD(writer->model, writer->graph->graph, stages, stage);
    return writer->latest[worker] = writer->graph->graph->n_stages;
}

static void note_read(stage_writer *writer, uint32_t weight, size_t stage)
{
    writer->spread[weight] |= writer->stage_of[weight] && writer->stage_of[weight] != stage;
    writer->stage_of[weight] = TD_MAX(writer->stage_of[weight], stage);
}

/* The value by which `worker` reads this one. TD_UNPLACED stands for the epilogue and the results.
 */
static uint32_t readable(stage_writer *writer, uint32_t value, uint32_t worker)
{
    if (!td_value_is_weight(writer->model, value))
        return value;
    uint32_t owner = weight_of(writer->model, value)->worker;
    if (owner == worker)
        return value;
    if (!writer->copies[value]) {
        size_t stage = writer->latest[owner] ? writer->latest[owner] : add_stage(writer, owner);
        Td__Instruction *same = td_instruction_new(writer->model, writer->graph, "$same", 1,
                                                   (Td__Operand[]){TD_VALUE(value)});
        TD_MODEL_ADD(writer->model, writer->graph->graph->stages[stage - 1], instructions, same);
        writer->copies[value] = same->results[0];
        writer->graph->values[same->results[0]] = writer->graph->values[value];
        writer->stage_of[same->results[0]] = stage;
        note_read(writer, value, stage);
    }
    return writer->copies[value];
}

static Td__Operand **readable_operands(stage_writer *writer, size_t count, Td__Operand **operands,
                                       uint32_t worker)
{
    Td__Operand **changed = operands;
    for (size_t i = 0; i < count; i++) {
        if (operands[i]->kind_case != TD__OPERAND__KIND_VALUE)
            continue;
        uint32_t value = readable(writer, operands[i]->value, worker);
        if (value == operands[i]->value)
            continue;
        if (changed == operands)
            changed = td_operands_copy(writer->model, count, operands);
        changed[i]->value = value;
    }
    return changed;
}

static void make_readable(stage_writer *writer, Td__Instruction *instruction, uint32_t worker)
{
    instruction->operands =
        readable_operands(writer, instruction->n_operands, instruction->operands, worker);
    instruction->condition = readable(writer, instruction->condition, worker);
}

static void add_instruction(stage_writer *writer, Td__Instruction *instruction, uint32_t worker)
{
    Td__Graph *graph = writer->graph->graph;
    make_readable(writer, instruction, worker);
    size_t stage = writer->latest[worker];
    if (stage != graph->n_stages)
        stage = add_stage(writer, worker);
    TD_MODEL_ADD(writer->model, graph->stages[stage - 1], instructions, instruction);
    EACH_READ(value, instruction)
        if (td_value_is_weight(writer->model, value))
            note_read(writer, value, stage);
    for (size_t r = 0; r < instruction->n_results; r++)
        writer->stage_of[instruction->results[r]] = stage;
}

/* It goes to the owner's first stage that has both the value and the last read behind it. */
static td_status add_update(stage_writer *writer, Td__Update *update, td_error *err)
{
    Td__Graph *graph = writer->graph->graph;
    const Td__Weight *weight = weight_of(writer->model, update->weight);
    size_t read = writer->stage_of[update->weight];
    size_t stage = TD_MAX(TD_MAX(read, writer->stage_of[update->value]), 1);
    if (stage > writer->latest[weight->worker])
        stage = add_stage(writer, weight->worker);
    while (graph->stages[stage - 1]->worker != weight->worker)
        stage++;
    if (graph->micro_batches > 1 && (writer->spread[update->weight] || (read && read != stage)))
        return td_fail(err, TD_UNSUPPORTED,
                       "with --micro-batches, %s must be read and updated in one stage; choose "
                       "other cuts with --split-at",
                       weight->n_keys ? weight->keys[0] : "a buffer");
    TD_MODEL_ADD(writer->model, graph->stages[stage - 1], updates, update);
    return TD_OK;
}

/* Where a weight's new value is another weight, an instruction reads that one before any update. */
static void copy_new_values(stage_writer *writer, const Td__Stage *whole)
{
    for (size_t i = 0; i < whole->n_updates; i++)
        whole->updates[i]->value = readable(writer, whole->updates[i]->value, TD_UNPLACED);
}

/* Each goes to the stage that gives its next value, which must be the only one that reads it. */
static td_status add_cached(stage_writer *writer, const Td__Stage *whole, td_error *err)
{
    const Td__Graph *graph = writer->graph->graph;
    bool apart = false;
    TD_AUTO_FREE size_t *keeper = TD_NEW_ARRAY(size_t, graph->value_count);
    for (size_t i = 0; i < whole->n_cached; i++) {
        Td__CachedTensor *cached = whole->cached[i];
        size_t stage = keeper[cached->value] = writer->stage_of[cached->next];
        if (!stage)
            return td_fail(err, TD_UNSUPPORTED,
                           "--cache: the model returns an input unchanged as part of the cache");
        TD_MODEL_ADD(writer->model, graph->stages[stage - 1], cached, cached);
    }
    for (size_t s = 0; whole->n_cached && s < graph->n_stages; s++)
        for (size_t i = 0; i < graph->stages[s]->n_instructions; i++)
            EACH_READ(value, graph->stages[s]->instructions[i])
                apart |= keeper[value] && keeper[value] != s + 1;
    if (apart)
        return td_fail(err, TD_UNSUPPORTED,
                       "--cache: two stages would use one tensor of the cache; choose other cuts "
                       "with --split-at");
    return TD_OK;
}

td_status td_write_stages(const td_op_sequence *sequence, td_error *err)
{
    td_model *model = sequence->model;
    Td__Graph *graph = sequence->graph->graph;
    size_t weights = model->program->n_weights;
    TD_CLEANUP(clear_writer)
    stage_writer writer = {
        .model = model,
        .graph = sequence->graph,
        .latest = TD_NEW_ARRAY(size_t, model->program->n_workers),
        .copies = TD_NEW_ARRAY(uint32_t, weights + 1),
        .stage_of = TD_NEW_ARRAY(size_t, graph->value_count + weights),
        .spread = TD_NEW_ARRAY(bool, weights + 1),
    };
    const Td__Stage *whole = graph->stages[0];
    graph->n_stages = 0;
    add_stage(&writer, 0);
    for (size_t p = 0; p < sequence->count; p++)
        add_instruction(&writer, sequence->at[p].instruction, sequence->at[p].worker);
    for (size_t i = 0; i < graph->n_epilogue; i++)
        make_readable(&writer, graph->epilogue[i], TD_UNPLACED);
    graph->results = readable_operands(&writer, graph->n_results, graph->results, TD_UNPLACED);
    copy_new_values(&writer, whole);
    for (size_t i = 0; i < whole->n_updates; i++)
        TD_TRY(add_update(&writer, whole->updates[i], err));
    return add_cached(&writer, whole, err);
}
