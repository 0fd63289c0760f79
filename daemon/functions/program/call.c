#include "daemon/functions/program/call.h"

#include <inttypes.h>

#include "daemon/functions/program/arguments.h"
#include "daemon/functions/program/conversation.h"
#include "daemon/functions/program/early_backward.h"
#include "daemon/functions/program/operands.h"
#include "daemon/rpc/values.h"
#include "daemon/store/context.h"
#include "daemon/store/op_run.h"
#include "daemon/store/tree.h"

typedef struct model_call {
    td_invocation *invocation;
    td_request *request;
    td_deployment *deployment;
    const td_graph_plan *graph;
    uint64_t scope; /* of the nodes that it records */

    const td_value **given; /* by number: where each input is, in the arguments */
    size_t checked;         /* inputs */
    td_op_run conversion;
    int64_t rows[TD_MAX_MICRO_BATCHES];
    size_t part_count; /* 0 for a whole batch */

    uint64_t seed;
    bool updating;
    td_peer_call *stages;
    td_program_run epilogue;

    td_cache_use cache;
    td_value *cached_sizes;
    td_snapshot *next; /* what the stages leave */
    bool returned;
} model_call;

/* ---- The cache */

static td_status give_cached_sizes(model_call *c, const char *id, td_error *err)
{
    const Td__Graph *wire = c->graph->wire;
    const td_snapshot *past = td_cache_use_snapshot(&c->cache);
    if (past && past->graph != c->graph)
        return td_fail(err, TD_INVALID, "the cache was begun in the model's other mode");
    c->cached_sizes = TD_NEW_ARRAY(td_value, wire->n_cached_sizes);
    for (size_t i = 0; i < wire->n_cached_sizes; i++) {
        const Td__CachedSize *size = wire->cached_sizes[i];
        c->cached_sizes[i] =
            td_tree_integer(past          ? past->sizes[i]
                            : size->input ? c->given[size->input]->tensor->shape[size->dim]
                                          : 0);
        c->given[size->value] = &c->cached_sizes[i];
    }
    c->next = td_snapshot_new(c->deployment, c->graph, id);
    return TD_OK;
}

static td_status take_cached_sizes(model_call *c, td_error *err)
{
    const Td__Graph *wire = c->graph->wire;
    for (size_t i = 0; i < wire->n_cached_sizes; i++) {
        const td_value *size = &c->epilogue.interpreter.values[wire->cached_sizes[i]->next];
        if (size->kind != TD_VALUE_INT)
            return td_fail(err, TD_INVALID, "a size of the cache is not an integer");
        c->next->sizes[i] = size->integer;
    }
    return TD_OK;
}

/* The conversation advances only now, since even keeping or sending the results can fail. */
static void settle_cache(model_call *c)
{
    if (!c->returned || c->request->task.failure)
        td_snapshot_unref(TD_TAKE(c->next));
    td_cache_use_end(&c->cache, c->next);
    free(c->cached_sizes);
}

/* ---- The results */

static td_value read_result(void *self, const Td__Operand *operand)
{
    const td_interpreter *in = self;
    return operand->kind_case == TD__OPERAND__KIND_VALUE ? in->values[operand->value]
                                                         : (td_value){0};
}

static td_status return_results(void *self, td_error *err)
{
    model_call *c = self;
    const Td__Graph *wire = c->graph->wire;
    TD_TRY(take_cached_sizes(c, err));
    c->returned = true;
    TD_AUTO_FREE td_value *space = TD_NEW_ARRAY(td_value, wire->n_results);
    td_value results = td_operands_view(wire->results, wire->n_results, read_result,
                                        &c->epilogue.interpreter, space);
    td_bundle *into = &c->invocation->results;
    into->value = td_bundle_copy(into, &c->epilogue.edges, &results, c->scope);
    td_program_run_reset(&c->epilogue);
    return td_invocation_return(c->invocation);
}

static void let_next_update(model_call *c)
{
    if (!c->updating)
        return;
    c->updating = c->deployment->updating = false;
    td_queue_wake(&c->deployment->waiting, NULL);
}

static void copy_inputs(const model_call *c, td_numbers inputs, td_bundle *to)
{
    to->value = TD_EMPTY_LIST;
    for (size_t i = 0; i < inputs.count; i++)
        td_tree_add(
            &to->value, NULL,
            td_bundle_copy(to, &c->invocation->arguments, c->given[inputs.at[i]], c->scope));
}

static td_status run_epilogue(void *self, td_error *err)
{
    model_call *c = self;
    let_next_update(c);
    const td_stage_plan *plan = &c->graph->stages[c->graph->stage_count];
    TD_TRY(td_program_run_init(&c->epilogue, c->request, c->deployment->program, c->graph, err));
    c->epilogue.interpreter.seed = c->seed;
    TD_AUTO_BUNDLE td_bundle inputs = {0}, tokens = {.value = TD_EMPTY_LIST};
    copy_inputs(c, plan->inputs, &inputs);
    TD_TRY(td_program_run_load(&c->epilogue, plan->inputs, &inputs, err));
    bool early = td_has_early_backward(c->graph, c->request);
    for (size_t s = 0; s < c->graph->stage_count; s++) {
        TD_AUTO_BUNDLE td_bundle answer = {0};
        TD_TRY(td_values_read_response(c->stages[s].response, &answer, err));
        td_peer_call_clear(&c->stages[s]);
        if (early)
            TD_TRY(td_early_take_token(&answer, &tokens, c->scope, err));
        TD_TRY(td_program_run_load(&c->epilogue, plan->from[s], &answer, err));
    }
    if (early)
        TD_TRY(td_early_connect_loss(&c->epilogue, &tokens, err));
    return td_program_run_begin(&c->epilogue, plan, return_results, c, err);
}

/* ---- The stages */

static td_status start_stage(model_call *c, size_t stage, const char *id, td_error *err)
{
    const td_deployment *d = c->deployment;
    TD_AUTO_MESSAGE td_message *message =
        td_message_new(c->request->rpc, TD__ENVELOPE__BODY_RUN_STAGE);
    td_message_set_context(message, c->request->context, c->request->no_grad);
    td_numbers inputs = c->graph->stages[stage].inputs;
    for (size_t i = 0; i < inputs.count; i++)
        TD_TRY(
            td_values_write(message, &c->invocation->arguments, c->given[inputs.at[i]], NULL, err));
    Td__RunStage *body = message->envelope->run_stage;
    body->deployment = TD_MESSAGE_PART(message, Td__Deployment, td__deployment);
    td_deployment_describe(d, message, body->deployment);
    body->call = td_message_text(message, id);
    const td_snapshot *past = td_cache_use_snapshot(&c->cache);
    body->past_call = td_message_text(message, past ? past->id : "");
    body->graph = (uint32_t)(c->graph - d->program->graphs);
    body->stage = (uint32_t)stage;
    body->seed = c->seed;
    body->rows = td_pool_copy(&message->pool, c->rows, c->part_count * sizeof *c->rows);
    body->n_rows = c->part_count;
    body->inputs = message->values;
    body->n_inputs = message->value_count;
    return td_peer_call_start(&c->stages[stage], &c->request->task,
                              td_stage_worker(d->program, c->graph, stage), TD_TAKE(message),
                              TD__ENVELOPE__BODY_VALUES, err);
}

/* Calls that update weights run one after another, so that none loses another's update. */
static td_status start_stages(void *self, td_error *err)
{
    model_call *c = self;
    td_deployment *d = c->deployment;
    td_task *task = &c->request->task;
    if (c->graph->updates && d->updating) {
        td_queue_wait(&d->waiting, task, "an earlier call that updates the model's buffers");
        return td_task_then(task, start_stages, c);
    }
    if (c->graph->updates)
        c->updating = d->updating = true;
    if (c->graph->random)
        c->seed = td_seed_derive((uint64_t)d->seed, (uint64_t)d->random_calls++);
    char id[TD_ID_SIZE];
    td_id_next(&c->request->store->ids, id);
    if (c->graph->wire->cache)
        TD_TRY(give_cached_sizes(c, id, err));
    c->stages = TD_NEW_ARRAY(td_peer_call, c->graph->stage_count);
    for (size_t s = 0; s < c->graph->stage_count; s++)
        TD_TRY(start_stage(c, s, id, err));
    task->names_all = true;
    return td_task_then(task, run_epilogue, c);
}

/* ---- The inputs */

static td_status cut_batch(model_call *c, td_error *err)
{
    const Td__Graph *wire = c->graph->wire;
    const Td__Input *first = NULL;
    int64_t total = 0;
    for (size_t i = 0; i < wire->n_inputs; i++) {
        const Td__Input *input = wire->inputs[i];
        if (!input->batched)
            continue;
        int64_t rows = c->given[input->value]->tensor->shape[0];
        if (first && rows != total)
            return td_fail(err, TD_INVALID,
                           "input %s must have the %" PRId64 " rows of input %s, not %" PRId64,
                           input->name, total, first->name, rows);
        first = first ? first : input;
        total = rows;
    }
    int64_t parts = TD_MAX(TD_MIN(total / TD_MAX(wire->least_rows, 1), wire->micro_batches), 1);
    for (int64_t part = 0; part < parts; part++)
        c->rows[c->part_count++] = total / parts + (part < total % parts);
    return TD_OK;
}

static td_status check_inputs(void *self, td_error *err);

/* The arguments are the invocation's own, so the tensor takes the literal's place there. */
static td_status replace_literal(void *self, td_error *err)
{
    model_call *c = self;
    const Td__Input *input = c->graph->wire->inputs[c->checked];
    if (td_op_run_finish(&c->conversion, err) != TD_OK)
        return td_error_prefix(err, "input %s", input->name);
    td_value *literal = (td_value *)c->given[input->value];
    td_value_clear(literal);
    *literal = td_value_copy(c->conversion.results.value.items);
    td_op_run_clear(&c->conversion);
    return td_task_then(&c->request->task, check_inputs, c);
}

static bool is_literal(const td_value *value)
{
    while (value->kind == TD_VALUE_LIST && value->count)
        value = value->items;
    return value->kind == TD_VALUE_LITERAL ||
           (value->kind >= TD_VALUE_BOOL && value->kind <= TD_VALUE_FLOAT);
}

// NOLINTNEXTLINE(misc-no-recursion): values are of bounded depth
static bool has_floats(const td_value *literal)
{
    for (size_t i = 0; literal->kind == TD_VALUE_LIST && i < literal->count; i++) {
        if (has_floats(&literal->items[i]))
            return true;
    }
    return literal->kind == TD_VALUE_FLOAT ||
           (literal->kind == TD_VALUE_LITERAL && literal->tensor->count &&
            td_dtype_is_floating(literal->tensor->dtype));
}

static td_status convert_literal(model_call *c, const Td__Input *input, td_error *err)
{
    if (!td_dtype_is_floating(td_dtype_find(input->dtype)) && has_floats(c->given[input->value]))
        return td_fail(err, TD_INVALID, "input %s must be %s, not floats", input->name,
                       input->dtype);
    td_bundle *arguments = &c->conversion.arguments;
    arguments->value = TD_EMPTY_LIST;
    td_tree_add(&arguments->value, NULL,
                td_bundle_copy(arguments, &c->invocation->arguments, c->given[input->value], 0));
    c->conversion.keeps_failure = true;
    td_call_options options = {.dtype = td_dtype_find(input->dtype)};
    if (td_op_run_begin(&c->conversion, c->request->store, &c->request->task, "contiguous",
                        &options, err) != TD_OK)
        return td_error_prefix(err, "input %s", input->name);
    return td_task_then(&c->request->task, replace_literal, c);
}

static td_status check_inputs(void *self, td_error *err)
{
    model_call *c = self;
    const Td__Graph *wire = c->graph->wire;
    for (; c->checked < wire->n_inputs; c->checked++) {
        const Td__Input *input = wire->inputs[c->checked];
        if (!td_number_kind(input->dtype) && is_literal(c->given[input->value]))
            return convert_literal(c, input, err);
        TD_TRY(td_input_check(input, c->given[input->value], err));
    }
    if (wire->micro_batches > 1)
        TD_TRY(cut_batch(c, err));
    return start_stages(c, err);
}

td_status td_model_call_start(td_invocation *invocation, td_error *err)
{
    td_deployment *d = td_deployment_of(invocation->function);
    model_call *c = invocation->state = TD_NEW(model_call);
    *c = (model_call){invocation, invocation->request, d, &d->program->graphs[d->graph],
                      td_context_scope(td_request_recording(invocation->request))};
    c->given = TD_NEW_ARRAY(const td_value *, c->graph->wire->value_count);
    TD_TRY(td_arguments_match(c->graph, &invocation->arguments.value, c->given, err));
    if (c->graph->wire->cache)
        TD_TRY(td_cache_use_begin(&c->cache, d, c->given[c->graph->wire->cache], &c->request->task,
                                  err));
    return td_task_then(&c->request->task, check_inputs, c);
}

void td_model_call_clear(td_invocation *invocation)
{
    model_call *c = invocation->state;
    let_next_update(c);
    for (size_t s = 0; c->stages && s < c->graph->stage_count; s++)
        td_peer_call_clear(&c->stages[s]);
    free(c->stages);
    settle_cache(c);
    free((void *)c->given);
    td_op_run_clear(&c->conversion);
    td_program_run_clear(&c->epilogue);
    free(c);
}
