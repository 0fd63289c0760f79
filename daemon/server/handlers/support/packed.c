#include "daemon/server/handlers/support/packed.h"

#include <stdio.h>
#include <string.h>

#include "daemon/backward/discovery.h"
#include "daemon/ops/basic.h"
#include "daemon/server/handlers/support/evaluate.h"
#include "daemon/store/context.h"
#include "daemon/store/gradient.h"
#include "daemon/store/refs.h"
#include "daemon/store/tree.h"

typedef struct tensor_list {
    const td_value **items;
    size_t count, capacity;
} tensor_list;

/* Depth first. The caller frees the items. */
// NOLINTNEXTLINE(misc-no-recursion): values are of bounded depth
static void find_tensors(const td_value *value, tensor_list *found)
{
    if (value->kind == TD_VALUE_TENSOR || value->kind == TD_VALUE_LITERAL) {
        TD_RESERVE(found->items, found->capacity, found->count + 1);
        found->items[found->count++] = value;
    }
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        find_tensors(&value->items[i], found);
}

/* ---- pack(ARGUMENT..., FUNCTION) */

typedef struct packing {
    char name[TD_KEY_SIZE];
    td_invocation inner;
    td_op_run op_run;
} packing;

static td_status return_packed(void *self, td_error *err)
{
    td_invocation *invocation = self;
    packing *p = invocation->state;
    if (!p->inner.function)
        TD_TRY(td_op_run_finish(&p->op_run, err));
    td_bundle *results = p->inner.function ? &p->inner.results : &p->op_run.results;
    tensor_list tensors = {0};
    find_tensors(&results->value, &tensors);
    td_value dtypes = TD_EMPTY_LIST, have_edges = TD_EMPTY_LIST;
    for (size_t i = 0; i < tensors.count; i++) {
        td_tree_add(&dtypes, NULL, td_tree_text(td_dtype_name(tensors.items[i]->tensor->dtype)));
        td_tree_add(&have_edges, NULL, td_tree_boolean(tensors.items[i]->variable != 0));
    }
    free((void *)tensors.items);
    invocation->results = *results;
    invocation->results.value = TD_EMPTY_LIST;
    td_value *packed = td_tree_add(&invocation->results.value, NULL, TD_EMPTY_LIST);
    td_tree_add(packed, NULL, results->value);
    td_tree_add(packed, NULL, dtypes);
    td_tree_add(packed, NULL, have_edges);
    *results = (td_bundle){0};
    return td_invocation_return(invocation);
}

/* The name comes last, so that the other arguments stay where `leaves` points. */
td_status td_packed_call(td_invocation *invocation, td_error *err)
{
    td_request *request = invocation->request;
    td_value *given = &invocation->arguments.value;
    td_value *name = given->count ? &given->items[given->count - 1] : NULL;
    if (!name || name->kind != TD_VALUE_STRING)
        return td_fail(err, TD_INVALID, "the last argument is the name of an op or a function");
    TD_TRY(td_name_check(name->string, err));
    packing *p = invocation->state = TD_NEW(packing);
    snprintf(p->name, sizeof p->name, "%s", name->string);
    td_value_clear(name);
    given->count--;
    td_function *function = td_function_named(td_worker_of(request), p->name);
    if (function && function->kind->start == td_packed_call) {
        td_function_unref(function);
        return td_fail(err, TD_INVALID, "this cannot call itself");
    }
    if (request->context)
        request->context->is_one_call = true;
    request->task.label = td_builtin_name(p->name);
    td_bundle arguments = invocation->arguments;
    invocation->arguments = (td_bundle){0};
    if (!function) {
        p->op_run.arguments = arguments;
        TD_TRY(td_op_run_begin(&p->op_run, request->store, &request->task, request->task.label,
                               &invocation->options, err));
        return td_task_then(&request->task, return_packed, invocation);
    }
    p->inner = (td_invocation){request,
                               arguments,
                               invocation->options,
                               return_packed,
                               invocation,
                               TD_TAKE(invocation->leaves),
                               invocation->leaf_count,
                               invocation->depth};
    invocation->leaf_count = 0;
    td_status status = td_invocation_begin(&p->inner, function, err);
    td_function_unref(function);
    return status;
}

void td_packed_call_clear(td_invocation *invocation)
{
    packing *p = invocation->state;
    if (!p)
        return;
    invocation->request->task.label = "pack";
    td_invocation_clear(&p->inner);
    td_op_run_clear(&p->op_run);
    free(p);
}

/* ---- history(ARGUMENT...) */

static td_value text_of(const td_store *store, const td_cell *cell)
{
    const td_holder *holder = cell->known_as;
    if (!holder && cell->holders) {
        for (holder = store->holders; holder->cell != cell;)
            holder = holder->hh.next;
    }
    if (!holder)
        return (td_value){TD_VALUE_NONE};
    return (td_value){TD_VALUE_STRING, .string = td_format("%s:%s", store->name, holder->key)};
}

/* Whether it is a reference to a value of this worker that has its edges in another context. */
static bool is_foreign(const td_context *context, const td_value *value)
{
    char worker[TD_WORKER_SIZE];
    const char *key = NULL;
    td_error ignored;
    if (value->kind != TD_VALUE_REFERENCE ||
        td_reference_split(value->string, worker, &key, &ignored) != TD_OK ||
        !td_is_this_worker(context->store, worker))
        return false;
    const td_holder *holder = td_refs_find(context->store, key);
    return holder && holder->cell->recorded_in && holder->cell->recorded_in != context;
}

td_status td_packed_history(td_invocation *invocation, td_error *err)
{
    const td_context *context = invocation->request->context;
    const td_value *given = &invocation->arguments.value;
    if (!td_context_scope(context))
        return td_fail(err, TD_INVALID, "this needs a context");
    td_value leaves = TD_EMPTY_LIST, kept = TD_EMPTY_LIST, foreign = TD_EMPTY_LIST;
    td_value members = TD_EMPTY_LIST;
    for (const td_gradient *each = context->gradients; each; each = each->hh.next)
        td_tree_add(&leaves, NULL, text_of(context->store, each->leaf));
    for (const td_cell *cell = context->recorded; cell; cell = cell->next) {
        if (cell->known_as && !td_key_is_id(cell->known_as->key))
            td_tree_add(&kept, NULL, text_of(context->store, cell));
    }
    for (size_t i = 0; i < given->count; i++) {
        if (is_foreign(context, &given->items[i]))
            td_tree_add(&foreign, NULL, td_tree_text(given->items[i].string));
    }
    for (size_t i = 0; i < context->member_count; i++)
        td_tree_add(&members, NULL, td_tree_text(context->members[i]));
    invocation->results.value = TD_EMPTY_LIST;
    td_value *map = td_tree_add(&invocation->results.value, NULL, TD_EMPTY_MAP);
    td_tree_add(map, "leaves", leaves);
    td_tree_add(map, "kept", kept);
    td_tree_add(map, "foreign", foreign);
    td_tree_add(map, "members", members);
    return td_invocation_return(invocation);
}

/* ---- backward(VALUE, GRADIENTS, PASS, RETAIN) */

enum {
    SMALL_CONVERSION = 1 << 14 /* elements */
};

typedef struct pass_state {
    td_node *source;
    td_tensor **gradients; /* one for each of its inputs */
    td_discovery discovery;
} pass_state;

static td_status convert_gradients(void *self, td_error *err)
{
    const td_invocation *invocation = self;
    const pass_state *p = invocation->state;
    for (uint32_t i = 0; i < p->source->input_count; i++) {
        const td_tensor_type *type = &p->source->inputs[i];
        TD_AUTO_TENSOR td_tensor *given = TD_TAKE(p->gradients[i]);
        TD_TRY(td_basic_convert(invocation->request->store->runtime, given, type->dtype,
                                type->device, &p->gradients[i], err));
        TD_TRY(td_tensor_type_check(type, p->gradients[i], err));
    }
    return TD_OK;
}

static td_status return_context(void *self, td_error *err)
{
    td_invocation *invocation = self;
    invocation->results.value = TD_EMPTY_LIST;
    td_tree_add(&invocation->results.value, NULL, td_tree_text(invocation->request->context->id));
    return td_invocation_return(invocation);
}

static td_status execute(void *self, td_error *err)
{
    td_invocation *invocation = self;
    pass_state *p = invocation->state;
    TD_TRY(td_discovery_execute(&p->discovery, p->source, p->gradients, err));
    return td_task_then(&invocation->request->task, return_context, invocation);
}

static td_status discover(void *self, td_error *err)
{
    td_invocation *invocation = self;
    pass_state *p = invocation->state;
    td_request *request = invocation->request;
    td_engine *engine = td_worker_of(request)->engine;
    const td_value *id = &invocation->arguments.value.items[2], *retain = id + 1;
    if (td_backward_find(engine, request->context, id->string))
        return td_fail(err, TD_INVALID, "the context has a pass with that id already");
    td_backward *pass = NULL;
    TD_TRY(td_backward_new(engine, request->context, id->string, retain->boolean,
                           request->task.deadline, &pass, err));
    pass->has_root = true;
    TD_TRY(td_backward_discover(pass, p->source, err));
    p->discovery.self = invocation;
    return td_discovery_begin(&p->discovery, request, pass, execute, err);
}

static td_status make_source(td_invocation *invocation, const tensor_list *roots, td_error *err)
{
    td_request *request = invocation->request;
    const td_value *given = &invocation->arguments.value.items[1];
    if (given->count != roots->count)
        return td_fail(err, TD_INVALID, "there are %zu gradients for %zu tensors", given->count,
                       roots->count);
    TD_AUTO_FREE td_edge *edges = TD_NEW_ARRAY(td_edge, roots->count);
    td_node_options options = {&request->store->graph, &td_root_kind, "root",
                               td_context_scope(request->context), .next = edges};
    for (size_t i = 0; i < roots->count; i++) {
        if (given->items[i].kind == TD_VALUE_NONE)
            continue;
        if (given->items[i].kind != TD_VALUE_TENSOR || !roots->items[i]->variable)
            return td_fail(err, TD_INVALID,
                           "gradient %zu must be null, or a tensor for one that requires grad", i);
        edges[options.next_count++] = td_bundle_edge(&invocation->arguments, roots->items[i]);
    }
    if (!options.next_count)
        return td_fail(err, TD_INVALID, "there is no gradient");
    pass_state *p = invocation->state = TD_NEW(pass_state);
    return td_node_new_identity(options, &p->source, err);
}

td_status td_packed_backward(td_invocation *invocation, td_error *err)
{
    const td_value *given = invocation->arguments.value.items;
    if (!td_context_scope(invocation->request->context) || invocation->arguments.value.count != 4 ||
        given[1].kind != TD_VALUE_LIST || given[2].kind != TD_VALUE_STRING ||
        given[3].kind != TD_VALUE_BOOL)
        return td_fail(err, TD_INVALID,
                       "this needs a context, and takes a value, a list of its tensors' gradients, "
                       "an id for the pass, and whether to retain the graph");
    tensor_list roots = {0};
    find_tensors(given, &roots);
    td_status status = make_source(invocation, &roots, err);
    free((void *)roots.items);
    TD_TRY(status);

    pass_state *p = invocation->state;
    p->gradients = TD_NEW_ARRAY(td_tensor *, p->source->input_count);
    bool small = true;
    for (size_t i = 0, count = 0; i < given[1].count; i++) {
        if (given[1].items[i].kind == TD_VALUE_NONE)
            continue;
        const td_tensor_type *type = &p->source->inputs[count];
        td_tensor *gradient = p->gradients[count++] = td_tensor_ref(given[1].items[i].tensor);
        small &= td_on_host(gradient) && td_device_equal(type->device, gradient->device) &&
                 (type->dtype == gradient->dtype || gradient->count <= SMALL_CONVERSION);
    }
    td_task *task = &invocation->request->task;
    TD_TRY(td_task_compute(task, small, convert_gradients, invocation, err));
    return td_task_then(task, discover, invocation);
}

void td_packed_backward_clear(td_invocation *invocation)
{
    pass_state *p = invocation->state;
    if (!p)
        return;
    if (invocation->request->task.failure)
        td_discovery_abort(&p->discovery);
    td_discovery_clear(&p->discovery);
    for (uint32_t i = 0; p->gradients && i < p->source->input_count; i++)
        td_tensor_unref(p->gradients[i]);
    free(p->gradients);
    td_node_unref(p->source);
    free(p);
}
