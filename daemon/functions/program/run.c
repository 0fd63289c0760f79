#include "daemon/functions/program/run.h"

#include <utlist.h>

#include "common/clock.h"
#include "daemon/autograd/record.h"
#include "daemon/functions/program/reverse.h"
#include "daemon/store/context.h"
#include "daemon/store/tree.h"
#include "daemon/task/span.h"

td_status td_program_run_init(td_program_run *run, td_request *request, td_program *program,
                              const td_graph_plan *graph, td_error *err)
{
    TD_TRY(td_budget_admit(td_runtime_budget(program->runtime), TD_TO_START,
                           graph->value_count * (sizeof(td_value) + sizeof(td_edge)), err));
    run->request = request;
    td_interpreter_init(&run->interpreter, program, graph);
    run->edges.edges = TD_NEW_ARRAY(td_edge, graph->value_count);
    return TD_OK;
}

static td_edge *edge_of(const td_program_run *run, uint32_t number)
{
    return &run->edges.edges[number - 1];
}

void td_program_run_reset(td_program_run *run)
{
    for (size_t i = 0; i < run->interpreter.defined_count; i++)
        td_node_unref(TD_TAKE(edge_of(run, run->interpreter.defined[i])->node));
    td_interpreter_reset(&run->interpreter);
}

void td_program_run_clear(td_program_run *run)
{
    td_program_run_reset(run);
    td_interpreter_clear(&run->interpreter);
    free(run->edges.edges);
}

static void set_edge(td_program_run *run, uint32_t number, td_edge edge)
{
    if (number)
        *edge_of(run, number) = (td_edge){td_node_ref(edge.node), edge.input};
}

td_status td_program_run_load(td_program_run *run, td_numbers numbers, const td_bundle *from,
                              td_error *err)
{
    if (from->value.count != numbers.count)
        return td_fail(err, TD_INVALID, "%zu values came for %zu of the program's",
                       from->value.count, numbers.count);
    for (size_t i = 0; i < numbers.count; i++) {
        const td_value *value = &from->value.items[i];
        if (value->kind > TD_VALUE_FLOAT && value->kind != TD_VALUE_TENSOR)
            return td_fail(err, TD_INVALID, "a value that came is neither a tensor nor a number");
        td_interpreter_set(&run->interpreter, numbers.at[i], value);
        if (!run->without_nodes)
            set_edge(run, numbers.at[i], td_bundle_edge(from, value));
    }
    return TD_OK;
}

void td_program_run_copy(const td_program_run *run, uint32_t number, td_bundle *to)
{
    uint64_t scope = td_context_scope(td_request_recording(run->request));
    to->value.kind = TD_VALUE_LIST;
    td_tree_add(&to->value, NULL,
                td_bundle_copy(to, &run->edges, &run->interpreter.values[number], scope));
}

/* ---- Nodes */

static td_status derive_block(const td_node *node, td_tensor *const *gradients, td_tensor **results,
                              td_error *err)
{
    return td_recorded_derive(node->data, gradients, results, err);
}

static void free_block(td_node *node)
{
    td_recorded *recorded = TD_TAKE(node->data);
    td_program *program = recorded ? recorded->program : NULL;
    td_recorded_free(recorded);
    td_program_unref(program);
}

static const td_node_kind block_kind = {
    .derive = derive_block,
    .release = free_block,
    .free = free_block,
};

/* The longest path that all of a block's modules start with, to be freed. */
static char *module_of_block(const td_instruction *first)
{
    const char *path = "";
    size_t length = 0;
    for (const td_instruction *i = first; i < first + first->block->length; i++) {
        if (!*path)
            length = strlen(path = i->module);
        while (*i->module && length &&
               (strncmp(path, i->module, length) != 0 || !strchr(".", i->module[length]) ||
                !strchr(".", path[length])))
            length--;
    }
    return td_format("%.*s", (int)length, path);
}

/* Takes `r` if that is a block, and else only its tape. */
static td_status make_node(td_program_run *run, td_recorded *r, td_node **node, td_error *err)
{
    TD_AUTO_FREE td_edge *next = TD_NEW_ARRAY(td_edge, r->sources.count);
    for (size_t i = 0; i < r->sources.count; i++)
        next[i] = *edge_of(run, r->sources.at[i]);
    td_node_options options = {
        .graph = &run->request->store->graph,
        .name = r->instruction->wire->op,
        .scope = next[0].node->scope,
        .input_count = r->results.count,
        .next = next,
        .next_count = r->sources.count,
        .module = r->instruction->module,
    };
    if (r->tape)
        return td_record_tape(options, TD_TAKE(r->tape), node, err);
    TD_AUTO_FREE char *module = module_of_block(r->instruction);
    options.kind = &block_kind;
    options.name = "recompute";
    options.module = module;
    TD_TRY(td_node_new(&options, node, err));
    td_program_ref(r->program);
    (*node)->data = r;
    return TD_OK;
}

static td_status record_first(td_program_run *run, td_error *err)
{
    td_recorded *r = run->interpreter.recorded;
    TD_AUTO_NODE td_node *node = NULL;
    if (r->tape || r->block_inputs)
        TD_TRY(make_node(run, r, &node, err));
    else
        set_edge(run, r->results.at[0], *edge_of(run, r->sources.at[0]));
    for (uint32_t i = 0; node && i < r->results.count; i++) {
        node->inputs[i] = r->types[i];
        set_edge(run, r->results.at[i], (td_edge){node, i});
    }
    DL_DELETE(run->interpreter.recorded, r);
    if (!r->block_inputs)
        td_recorded_free(r);
    return TD_OK;
}

/* ---- Running */

static td_status run_slice(void *self, td_error *err)
{
    td_program_run *run = self;
    return td_interpreter_run(&run->interpreter, run->slice_end, td_now() + TD_PROGRAM_SLICE, err);
}

/* So that each op has an event of its own, a slice then ends after one. */
static void profile_next_op(td_program_run *run)
{
    const td_interpreter *in = &run->interpreter;
    const td_instruction *op = in->next;
    while (op->builtin && op + 1 < in->end)
        op++;
    run->slice_end = op + 1;
    td_span *span = td_span_work(&run->request->task, "op", op->wire->op);
    td_span_describe(span, op->module);
    for (size_t i = 0; i < op->reads.count; i++)
        td_span_add_shapes(span, &in->values[op->reads.at[i]]);
    if (span && op->wire->n_results)
        span->results = &in->values[op->wire->results[0]];
}

static td_status go_on(void *self, td_error *err)
{
    td_program_run *run = self;
    td_task *task = &run->request->task;
    while (run->interpreter.recorded && !run->without_nodes)
        TD_TRY(record_first(run, err));
    if (run->interpreter.next == run->interpreter.end)
        return td_task_then(task, run->then, run->self);
    run->slice_end = run->interpreter.end;
    if (TD_PROFILED(task->recording))
        profile_next_op(run);
    td_task_offload(task, run_slice, NULL, run);
    return td_task_then(task, go_on, run);
}

td_status td_program_run_begin(td_program_run *run, const td_stage_plan *stage,
                               td_continuation then, void *self, td_error *err)
{
    run->interpreter.next = stage->instructions;
    run->interpreter.end = stage->instructions + stage->count;
    run->then = then;
    run->self = self;
    return go_on(run, err);
}
