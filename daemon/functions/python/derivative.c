#include "daemon/functions/python/derivative.h"

#include <string.h>

#include "common/clock.h"
#include "daemon/autograd/record.h"
#include "daemon/backward/backward.h"
#include "daemon/ops/basic.h"
#include "daemon/store/context.h"

td_call_record *td_call_record_new(td_python_function *function, const td_reservation *reservation)
{
    td_call_record *record = TD_NEW(td_call_record);
    td_function_ref(&function->base);
    record->function = function;
    record->number = ++function->python->serial;
    if (function->derivative == TD_TORCH_GRAPH) {
        record->child = reservation->child;
        record->generation = reservation->generation;
    }
    return record;
}

static void release(td_call_record *record)
{
    td_value_clear(&record->call);
    td_value_clear(&record->saved);
    td_value_clear(&record->links);
    if (record->child)
        td_python_pool_forget(TD_TAKE(record->child), record->number);
}

void td_call_record_free(td_call_record *record)
{
    if (!record)
        return;
    release(record);
    td_function_unref(&record->function->base);
    free(record);
}

/* ---- The backward. It is a task of its own, since the pass goes on meanwhile. */

typedef struct backward_task {
    td_task task;
    td_wait of_pass;
    td_visit *visit; /* only while the pass waits */
    td_node *node;
    char context[TD_CONTEXT_SIZE];
    char pass[TD_ID_SIZE];
    bool retain_graph;
    td_reservation reservation;
} backward_task;

static td_status finish(void *self, td_error *err)
{
    backward_task *d = self;
    td_call_record *record = d->node->data;
    const td_value *gradients = &d->reservation.answer.items[0];
    if (gradients->count != d->node->next_count)
        return td_python_protocol_error(err);
    for (size_t i = 0; i < gradients->count; i++) {
        const td_value *gradient = &gradients->items[i];
        if (gradient->kind == TD_VALUE_NONE)
            continue;
        if (gradient->kind != TD_VALUE_TENSOR)
            return td_python_protocol_error(err);
        TD_TRY(td_tensor_type_check(td_edge_type(d->node->next[i]), gradient->tensor, err));
        d->visit->results[i] = td_tensor_ref(gradient->tensor);
    }
    record->generation = d->reservation.generation;
    if (!d->retain_graph) {
        record->child = NULL; /* it has freed the graph itself */
        release(record);
    }
    return TD_OK;
}

/* Python's gradients are on the host, wherever its inputs were. */
static td_status move_gradients(void *self, td_error *err)
{
    backward_task *d = self;
    const td_call_record *record = d->node->data;
    const td_value *gradients = &d->reservation.answer.items[0];
    for (size_t i = 0; i < TD_MIN(gradients->count, d->node->next_count); i++) {
        td_value *gradient = &gradients->items[i];
        td_tensor *moved = NULL;
        if (gradient->kind != TD_VALUE_TENSOR)
            continue;
        TD_TRY(td_basic_convert(record->function->python->store->runtime, gradient->tensor,
                                gradient->tensor->dtype, td_edge_type(d->node->next[i])->device,
                                &moved, err));
        td_tensor_unref(gradient->tensor);
        gradient->tensor = moved;
    }
    return TD_OK;
}

static td_status take_answer(void *self, td_error *err)
{
    backward_task *d = self;
    for (uint32_t i = 0; i < d->node->next_count; i++) {
        if (td_edge_type(d->node->next[i])->device.type != TD_CPU) {
            td_task_offload(&d->task, move_gradients, NULL, d);
            return td_task_then(&d->task, finish, d);
        }
    }
    return finish(d, err);
}

static td_status ask(void *self, td_error *err)
{
    backward_task *d = self;
    td_call_record *record = d->node->data;
    if (record->spent)
        return td_fail(err, TD_INVALID,
                       "an earlier pass freed what %s saved; give that pass --retain-graph",
                       d->node->name);
    record->spent = !d->retain_graph;

    td_value gradients = TD_EMPTY_LIST;
    for (uint32_t i = 0; i < d->node->input_count; i++) {
        td_tensor *given = td_tensor_ref(d->visit->gradients[i]);
        td_python_add(&gradients, NULL,
                      (td_value){given ? TD_VALUE_TENSOR : TD_VALUE_NONE, .tensor = given});
    }
    td_value question = td_python_question("backward");
    td_python_add(&question, "record", td_tree_integer(record->number));
    td_python_add(&question, "gradients", gradients);
    td_python_add(&question, "count", td_tree_integer(d->node->next_count));
    td_python_add(&question, "context", td_tree_text(d->context));
    td_python_add(&question, "pass", td_tree_text(d->pass));
    td_python_add(&question, "links", td_value_copy(&record->links));
    td_python_add(&question, "retain", td_tree_integer(d->retain_graph));
    if (record->generation != d->reservation.generation || !record->child) {
        td_python_add(&question, "call", td_value_copy(&record->call));
        td_python_add(&question, "saved", td_value_copy(&record->saved));
    }
    td_reservation_ask(&d->reservation, question, "l");
    return td_task_then(&d->task, take_answer, d);
}

static td_status reserve_process(void *self, td_error *err)
{
    backward_task *d = self;
    const td_call_record *record = d->node->data;
    /* Refusing it would throw away a whole pass, and max-nodes bounds how many there are. */
    d->reservation = (td_reservation){.child = record->child, .unlimited = true};
    TD_TRY(td_reservation_begin(&d->reservation, record->function->python, &d->task, err));
    return td_task_then(&d->task, ask, d);
}

static void on_pass_ended(td_wait *wait)
{
    td_error cause;
    td_error_set(&cause, TD_FAILED, "the pass was cancelled");
    td_task_fail(&TD_CONTAINER(wait, backward_task, of_pass)->task, &cause);
}

static void on_ended(td_task *task, const td_error *failure)
{
    backward_task *d = TD_CONTAINER(task, backward_task, task);
    if (!d->of_pass.task)
        return;
    if (failure)
        td_task_relay(d->of_pass.task, failure);
    else
        td_backward_resume(d->visit);
    td_wait_end(&d->of_pass);
}

static void free_task(td_task *task)
{
    backward_task *d = TD_CONTAINER(task, backward_task, task);
    td_reservation_clear(&d->reservation);
    td_node_unref(d->node);
    free((char *)task->label);
    free(d);
}

static td_status start(td_visit *visit, td_error *err)
{
    static const td_task_kind kind = {.ended = on_ended, .free = free_task};
    td_node *node = visit->node;
    const td_call_record *record = node->data;
    if (td_backward_skip_unreached(visit))
        return TD_OK;
    if (record->saved.kind == TD_VALUE_STRING)
        return td_fail(err, TD_UNSUPPORTED, "%s: %s", node->name, record->saved.string);
    if (record->function->derivative == TD_WITHOUT_BACKWARD)
        return td_fail(err, TD_UNSUPPORTED,
                       "%s has no backward; give it one, or call it with --no-grad", node->name);

    td_backward *pass = visit->driver;
    backward_task *d = TD_NEW(backward_task);
    d->of_pass = (td_wait){on_pass_ended, "a Python backward", .background = true};
    d->visit = visit;
    d->node = td_node_ref(node);
    memcpy(d->context, pass->context->id, sizeof d->context);
    memcpy(d->pass, pass->id, sizeof d->pass);
    d->retain_graph = pass->retain_graph;
    td_task_start(&d->task, &kind, pass->task.scheduler, td_format("backward of %s", node->name),
                  TD_NO_DEADLINE, reserve_process, d);
    td_task_group_add(&pass->context->tasks, &d->task);
    td_wait_begin(&d->of_pass, &pass->task);
    return TD_OK;
}

static void free_node(td_node *node)
{
    td_call_record_free(node->data);
}

/* ---- Recording */

typedef struct constants {
    td_value **items;
    size_t count;
    size_t capacity;
} constants;

/* Returns how many tensors are not constants. */
static size_t find_constants(td_value *value, constants *found)
{
    if (value->kind == TD_VALUE_TENSOR) {
        if (value->variable && td_dtype_is_floating(value->tensor->dtype))
            return 1;
        TD_RESERVE(found->items, found->capacity, found->count + 1);
        found->items[found->count++] = value;
    }
    size_t others = 0;
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        others += find_constants(&value->items[i], found);
    return others;
}

td_status td_call_record_attach(td_call_record *record, td_invocation *invocation, td_error *err)
{
    static const td_node_kind kind = {.start = start, .free = free_node};
    const td_bundle *arguments = &invocation->arguments;
    td_node_options options = {
        .graph = &invocation->request->store->graph,
        .kind = &kind,
        .name = invocation->function->name,
        .scope = invocation->request->context->serial,
        .next = arguments->edges,
        .next_count = arguments->edge_count,
    };
    TD_AUTO_NODE td_node *node = NULL;
    constants found = {0};
    td_status status = TD_OK;
    if (find_constants(&invocation->results.value, &found))
        status = td_record_function(options, &invocation->results, &node, err);
    for (size_t i = 0; i < found.count; i++)
        found.items[i]->variable = 0;
    free(found.items);
    if (node) {
        node->data = record;
    } else {
        td_bundle_detach(&invocation->results);
        td_call_record_free(record);
    }
    return status;
}
