#include "client/model/import.h"

#include <string.h>

#include "client/model/import/refusals.h"
#include "client/model/import/rows.h"
#include "client/model/import/signature.h"
#include "common/memory.h"

static void mark_operands(bool *used, Td__Operand *const *operands, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (operands[i]->kind_case == TD__OPERAND__KIND_VALUE)
            used[operands[i]->value] = true;
    }
}

static void remove_dead_instructions(const Td__Graph *graph, Td__Stage *stage)
{
    TD_AUTO_FREE bool *used = TD_NEW_ARRAY(bool, graph->value_count);
    mark_operands(used, graph->results, graph->n_results);
    for (size_t i = 0; i < stage->n_updates; i++)
        used[stage->updates[i]->value] = true;
    for (size_t i = stage->n_instructions; i-- > 0;) {
        Td__Instruction *instruction = stage->instructions[i];
        bool needed = strcmp(instruction->op, "$require") == 0;
        for (size_t k = 0; k < instruction->n_results; k++) {
            needed |= used[instruction->results[k]];
            instruction->results[k] *= used[instruction->results[k]];
        }
        if (needed) {
            mark_operands(used, instruction->operands, instruction->n_operands);
            used[instruction->condition] |= instruction->condition != 0;
        } else {
            stage->instructions[i] = NULL;
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < stage->n_instructions; i++) {
        if (stage->instructions[i])
            stage->instructions[kept++] = stage->instructions[i];
    }
    stage->n_instructions = kept;
}

static void start_graph(td_importer *im, size_t number)
{
    td_model *model = im->model;
    im->graph = &model->graphs[number];
    im->graph->graph = TD_MODEL_NEW(model, Td__Graph, td__graph);
    im->stage = TD_MODEL_NEW(model, Td__Stage, td__stage);
    TD_MODEL_ADD(model, model->program, graphs, im->graph->graph);
    TD_MODEL_ADD(model, im->graph->graph, stages, im->stage);
    td_name_table_clear(&im->symbols);
    im->region = (td_import_region){0};
    im->numbered_count = im->steps = im->seeds = 0;
    for (size_t i = 0; i <= model->program->n_weights; i++)
        td_import_new_value(im);
}

static void import_graph(td_importer *im, const td_archive *archive, size_t number)
{
    const td_json_item *export;
    im->status = td_json_parse(&im->pool, td_archive_graph(archive, number), &export, im->err);
    if (im->status != TD_OK) {
        td_error_prefix(im->err, "models/model.json");
        return;
    }
    start_graph(im, number);
    td_import_export(im, export, archive, number);
    if (im->status == TD_OK)
        remove_dead_instructions(im->graph->graph, im->stage);
}

static bool is_random(const Td__Stage *stage)
{
    for (size_t i = 0; i < stage->n_instructions; i++) {
        for (size_t k = 0; k < stage->instructions[i]->n_operands; k++) {
            if (stage->instructions[i]->operands[k]->kind_case == TD__OPERAND__KIND_SEED)
                return true;
        }
    }
    return false;
}

/* An export does not record its mode. Only dropout and norms with running statistics show it. */
static void settle_modes(td_importer *im, size_t count)
{
    td_model *model = im->model;
    Td__Graph *first = model->graphs[0].graph, *last = im->graph->graph;
    if (count == 1) {
        if (first->mode == TD__GRAPH__MODE__ANY && is_random(im->stage))
            td_model_warn(model, "the export does not show its mode, so it draws random numbers in "
                                 "both; if only training does, deploy an export in eval mode, and "
                                 "give this one as --train");
        return;
    }
    bool trains = first->mode == TD__GRAPH__MODE__TRAIN;
    bool evaluates = last->mode == TD__GRAPH__MODE__EVAL;
    if (trains && evaluates)
        im->status = td_fail(im->err, TD_INVALID,
                             "it was exported in train mode, and the file of --train in eval mode; "
                             "exchange them");
    else if (trains || evaluates)
        td_model_warn(model, "the export for %s has its dropout or batch norm in %s mode",
                      trains ? "evaluation" : "training", trains ? "train" : "eval");
    first->mode = TD__GRAPH__MODE__EVAL;
    last->mode = TD__GRAPH__MODE__TRAIN;
}

static void clear_importer(td_importer *im)
{
    td_name_table *tables[] = {&im->rows,    &im->expressions, &im->parameters,
                               &im->modules, &im->refusals,    &im->symbols};
    for (size_t i = 0; i < TD_COUNT(tables); i++)
        td_name_table_clear(tables[i]);
    free(im->has_gradient);
    td_pool_clear(&im->pool);
}

td_status td_model_import(td_model *model, const td_archive *archive, size_t count,
                          td_unsupported *unsupported, td_error *err)
{
    TD_CLEANUP(clear_importer)
    td_importer im = {.model = model, .err = err, .unsupported = unsupported};
    TD_MODEL_ADD(model, model->program, modules, td_pool_text(&model->pool, ""));
    td_aten_index(&im);
    for (size_t i = 0; i < count && im.status == TD_OK; i++)
        import_graph(&im, archive, i);
    td_refusals_report(&im);
    if (im.status == TD_OK)
        settle_modes(&im, count);
    return im.status;
}
