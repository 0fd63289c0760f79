#include "daemon/autograd/recompute.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"

enum {
    MAX_CALLS = 1 << 18
};

/* A node's data, until it is released. */
typedef struct repeated_call {
    td_recomputation *recomputation;
    struct repeated_call *previous;
    const char *op;
    td_value arguments; /* the tensors that earlier calls give are NULL */
    atomic_bool released;

    /* Under the lock. All but the first are set only while the calls run again. */
    td_tape *tape;
    td_value results;
    struct repeated_call *next, *last_reader;

    size_t variable_count;
    struct {
        struct repeated_call *call; /* NULL for a tensor that is kept */
        uint32_t result;
    } sources[];
} repeated_call;

struct td_recomputation {
    size_t references, count;
    td_runtime *runtime;
    _Atomic(repeated_call *) last; /* the loop may add a call while an executor runs the others */
    pthread_mutex_t lock;          /* only executors take it */
};

td_recomputation *td_recomputation_new(td_runtime *runtime)
{
    td_recomputation *r = TD_NEW(td_recomputation);
    r->references = 1;
    r->runtime = runtime;
    pthread_mutex_init(&r->lock, NULL);
    return r;
}

void td_recomputation_unref(td_recomputation *r)
{
    if (!r || --r->references)
        return;
    for (repeated_call *call = r->last, *previous; call; call = previous) {
        previous = call->previous;
        if (call->tape)
            td_tape_free(call->tape);
        td_value_clear(&call->arguments);
        free(call);
    }
    pthread_mutex_destroy(&r->lock);
    free(r);
}

/* Gives each tensor that comes from an earlier call its present value, which may be none. */
static void fill_sources(const repeated_call *call, td_value *value, bool running)
{
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        fill_sources(call, &value->items[i], running);
    if (value->kind != TD_VALUE_TENSOR || !value->variable)
        return;
    const repeated_call *source = call->sources[value->variable - 1].call;
    if (!source)
        return;
    td_tensor_unref(TD_TAKE(value->tensor));
    if (running)
        value->tensor =
            td_tensor_ref(source->results.items[call->sources[value->variable - 1].result].tensor);
}

/* ---- The backward pass, on an executor */

static bool wants_tape(const repeated_call *call)
{
    return !call->released && !call->tape;
}

static td_status run_again(repeated_call *call, td_error *err)
{
    td_call *again = NULL;
    td_tape *tape = NULL;
    fill_sources(call, &call->arguments, true);
    td_status status =
        td_call_new(call->recomputation->runtime, call->op, &call->arguments, NULL, &again, err);
    fill_sources(call, &call->arguments, false);
    TD_TRY(status);
    status = td_call_run(again, &call->results, &tape, err);
    td_call_free(again);
    if (wants_tape(call))
        call->tape = tape;
    else if (tape)
        td_tape_free(tape);
    return status;
}

/* Links the calls that lack a tape, and those that they read, from the first on. */
static repeated_call *find_needed(td_recomputation *r)
{
    repeated_call *first = NULL;
    for (repeated_call *call = r->last; call; call = call->previous) {
        if (!wants_tape(call) && !call->last_reader)
            continue;
        for (size_t i = 0; i < call->variable_count; i++)
            if (call->sources[i].call && !call->sources[i].call->last_reader)
                call->sources[i].call->last_reader = call;
        call->next = first;
        first = call;
    }
    return first;
}

static td_status restore_tapes(td_recomputation *r, td_error *err)
{
    td_status status = TD_OK;
    for (repeated_call *call = find_needed(r); call; call = call->next) {
        if (status == TD_OK)
            status = run_again(call, err);
        if (!call->last_reader)
            td_value_clear(&call->results);
        for (size_t i = 0; i < call->variable_count; i++) {
            repeated_call *source = call->sources[i].call;
            if (source && source->last_reader == call) {
                source->last_reader = NULL;
                td_value_clear(&source->results);
            }
        }
    }
    return status;
}

/* It uses the tape up, so another pass through a retained graph runs the calls once more. */
static td_status derive(const td_node *node, td_tensor *const *gradients, td_tensor **results,
                        td_error *err)
{
    repeated_call *call = node->data;
    pthread_mutex_lock(&call->recomputation->lock);
    td_status status = call->tape ? TD_OK : restore_tapes(call->recomputation, err);
    td_tape *tape = status == TD_OK ? TD_TAKE(call->tape) : NULL;
    pthread_mutex_unlock(&call->recomputation->lock);
    if (!tape)
        return status;
    status = td_tape_backward(tape, gradients, results, err);
    td_tape_free(tape);
    return status;
}

static void release(td_node *node)
{
    repeated_call *call = TD_TAKE(node->data);
    if (!call)
        return;
    call->released = true;
    td_recomputation_unref(call->recomputation);
}

static const td_node_kind kind = {.derive = derive, .release = release, .free = release};

/* ---- The forward pass */

static bool takes_seed(td_runtime *runtime, const char *op)
{
    td_op_summary summary;
    for (size_t i = 0; td_op_describe(runtime, i, &summary); i++)
        if (!strcmp(summary.name, op))
            return strstr(summary.signatures, " seed=");
    return false;
}

td_status td_recomputation_prepare(td_recomputation *r, const char *op, td_bundle *arguments,
                                   td_error *err)
{
    td_value *list = &arguments->value;
    if (!arguments->edge_count || !takes_seed(r->runtime, op))
        return TD_OK;
    size_t at = 0;
    while (at < list->count && !(list->items[at].key && !strcmp(list->items[at].key, "seed")))
        at++;
    if (at == list->count) {
        size_t capacity = list->count;
        TD_RESERVE(list->items, capacity, list->count + 1);
        list->items[list->count++] = (td_value){.key = td_strdup("seed")};
    }
    td_value *seed = &list->items[at];
    if (seed->kind != TD_VALUE_NONE)
        return TD_OK;
    seed->kind = TD_VALUE_INT;
    if (getentropy(&seed->integer, sizeof seed->integer) != 0)
        return td_fail(err, TD_FAILED, "the system gives no entropy (errno %d)", errno);
    return TD_OK;
}

td_status td_recomputation_add(td_recomputation *r, const char *op, const td_bundle *arguments,
                               const td_bundle *results, td_error *err)
{
    if (!results->edge_count)
        return TD_OK;
    if (r->count == MAX_CALLS)
        return td_fail(err, TD_LIMIT, "over %d ops are to be computed again at once", MAX_CALLS);
    repeated_call *call =
        td_allocate(1, sizeof *call + arguments->edge_count * sizeof *call->sources);
    call->recomputation = r;
    call->previous = r->last;
    call->op = op;
    call->variable_count = arguments->edge_count;
    for (size_t i = 0; i < arguments->edge_count; i++) {
        td_edge edge = arguments->edges[i];
        repeated_call *source = edge.node->kind == &kind ? edge.node->data : NULL;
        call->sources[i].call = source && source->recomputation == r ? source : NULL;
        call->sources[i].result = edge.input;
    }
    call->arguments = td_value_copy(&arguments->value);
    fill_sources(call, &call->arguments, false);

    td_node *node = results->edges[0].node;
    node->kind->free(node);
    node->kind = &kind;
    node->data = call;
    r->references++;
    r->count++;
    r->last = call;
    return TD_OK;
}
