#include "daemon/ops/tape.h"

#include <string.h>

#include "daemon/ops/apply.h"
#include "daemon/ops/compose.h"

typedef struct slot {
    td_tensor *outline;
    uint32_t variable; /* 0 for the result of an application */
} slot;

typedef struct record {
    td_application app; /* owns its arguments and results */
    td_sources sources;
    uint32_t first_result; /* the slots of the results follow one another */
} record;

struct td_tape {
    td_runtime *runtime;
    const char *name; /* of the op that was called */
    uint64_t serial;
    slot *slots; /* the first is unused */
    size_t slot_count, slot_capacity;
    record *records;
    size_t record_count, record_capacity;
    uint32_t *results;
    size_t result_count;
    int64_t work;
    bool holds_tensors;
};

typedef struct td_tape_edge {
    bool wanted;
    td_tensor *gradient;
} td_tape_edge;

td_tape *td_tape_new(td_runtime *runtime, const char *name)
{
    td_tape *tape = TD_NEW(td_tape);
    tape->runtime = runtime;
    tape->name = name;
    tape->serial = td_runtime_serial(runtime);
    tape->slot_count = 1;
    return tape;
}

bool td_tape_follows(const td_tape *tape, const td_tensor *tensor)
{
    return tape && tensor->tape == tape->serial;
}

static uint32_t slot_of(const td_tape *tape, const td_tensor *tensor)
{
    return td_tape_follows(tape, tensor) ? tensor->slot : 0;
}

void td_tape_watch(td_tape *tape, td_tensor *tensor, uint32_t variable)
{
    TD_RESERVE(tape->slots, tape->slot_capacity, tape->slot_count + 1);
    tape->slots[tape->slot_count] = (slot){td_tensor_outline(tensor), variable};
    tape->work = td_on_host(tensor) ? td_work_add(tape->work, tensor->count) : INT64_MAX;
    tensor->slot = (uint32_t)tape->slot_count++;
    tensor->tape = td_dtype_is_floating(tensor->dtype) ? tape->serial : 0;
}

bool td_tape_trace(td_scope *s, const td_application *app, td_sources *sources)
{
    td_tensor *const *tensors;
    size_t total = 0;
    for (size_t p = 0; p <= TD_MAX_PARAMETERS; p++) {
        sources->first[p] = total;
        total += p < app->arg_count ? td_arg_tensors(&app->args[p], &tensors) : 0;
    }
    sources->slots = td_scope_allocate(s, total, sizeof(uint32_t));
    bool any = false;
    for (size_t p = 0; p < app->arg_count; p++)
        for (size_t i = td_arg_tensors(&app->args[p], &tensors); i-- > 0;) {
            sources->slots[sources->first[p] + i] = slot_of(s->tape, tensors[i]);
            any |= td_tape_follows(s->tape, tensors[i]);
        }
    return any;
}

static void *copy_of(const void *items, size_t count, size_t size)
{
    void *copy = td_allocate(count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

static td_tensor *keep_tensor(const td_tape *tape, td_tensor *tensor, bool saved)
{
    if (saved || tensor->role == TD_ROLE_NUMBER)
        return td_tensor_ref(tensor);
    return td_tape_follows(tape, tensor) ? td_tensor_ref(tape->slots[tensor->slot].outline)
                                         : td_tensor_outline(tensor);
}

static td_tensor **keep_tensors(const td_tape *tape, size_t count, td_tensor *const *tensors,
                                bool saved)
{
    td_tensor **kept = TD_NEW_ARRAY(td_tensor *, count);
    for (size_t i = 0; i < count; i++)
        kept[i] = keep_tensor(tape, tensors[i], saved);
    return kept;
}

static void drop_tensors(size_t count, td_tensor *const *tensors)
{
    for (size_t i = 0; i < count; i++)
        td_tensor_unref(tensors[i]);
    free((void *)tensors);
}

static td_arg keep_arg(const td_tape *tape, td_arg arg, bool saved)
{
    if (arg.kind == TD_ARG_TENSOR)
        arg.tensor = keep_tensor(tape, arg.tensor, saved);
    else if (arg.kind == TD_ARG_TENSORS)
        arg.tensors = keep_tensors(tape, arg.count, arg.tensors, saved);
    else if (arg.kind == TD_ARG_INTS || arg.kind == TD_ARG_FLOATS)
        arg.ints = copy_of(arg.ints, arg.count, sizeof *arg.ints);
    else if (arg.kind == TD_ARG_STRING)
        arg.string = td_strdup(arg.string);
    return arg;
}

static void drop_arg(const td_arg *arg)
{
    if (arg->kind == TD_ARG_TENSOR)
        td_tensor_unref(arg->tensor);
    else if (arg->kind == TD_ARG_TENSORS)
        drop_tensors(arg->count, arg->tensors);
    else if (arg->kind == TD_ARG_INTS || arg->kind == TD_ARG_FLOATS || arg->kind == TD_ARG_STRING)
        free((void *)arg->ints);
}

static unsigned needed_tensors(const td_op *op, const td_sources *sources)
{
    unsigned saves = op->saves;
    for (size_t p = 0; p < TD_COUNT(op->saves_for); p++)
        for (size_t i = sources->first[p]; i < sources->first[p + 1]; i++)
            saves |= sources->slots[i] ? op->saves_for[p] : 0;
    return saves;
}

void td_tape_record(td_tape *tape, td_application *app, const td_sources *sources)
{
    unsigned saves = needed_tensors(app->op, sources);
    record r = {*app, *sources, (uint32_t)tape->slot_count};
    r.sources.slots = copy_of(sources->slots, sources->first[TD_MAX_PARAMETERS], sizeof(uint32_t));
    r.app.args = TD_NEW_ARRAY(td_arg, app->arg_count);
    tape->holds_tensors |= (saves & TD_SAVE_RESULTS) != 0;
    for (size_t p = 0; p < app->arg_count; p++) {
        td_tensor *const *tensors;
        bool saved = (saves & TD_SAVE(p)) && td_arg_tensors(&app->args[p], &tensors) > 0;
        r.app.args[p] = keep_arg(tape, app->args[p], saved);
        tape->holds_tensors |= saved;
    }
    r.app.results = TD_NEW_ARRAY(td_tensor *, app->result_count);
    if (!tape->records) {
        /* Most tapes have no second record, and a graph may have millions of tapes. */
        tape->records = TD_NEW(record);
        tape->record_capacity = 1;
    }
    TD_RESERVE(tape->records, tape->record_capacity, tape->record_count + 1);
    tape->records[tape->record_count++] = r;
    tape->work = td_work_add(tape->work, td_application_work(app));

    for (size_t i = 0; i < app->result_count; i++) {
        /* A result may be a tensor that others hold too, so it is not ours to mark. */
        TD_AUTO_TENSOR td_tensor *unmarked = app->results[i];
        app->results[i] = td_tensor_alias(unmarked);
        td_tape_watch(tape, app->results[i], 0);
        td_tensor *outline = tape->slots[r.first_result + i].outline;
        r.app.results[i] = td_tensor_ref(saves & TD_SAVE_RESULTS ? unmarked : outline);
    }
}

bool td_tape_finish(td_tape *tape, size_t count, td_tensor *const *results)
{
    tape->results = TD_NEW_ARRAY(uint32_t, count);
    tape->result_count = count;
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        tape->results[i] = slot_of(tape, results[i]);
        any |= tape->results[i] != 0;
    }
    return any;
}

bool td_tape_is_small(const td_tape *tape, int leeway)
{
    /* Inputs and results are counted as well as the applications' own work. */
    return tape->work <= 2 * TD_SMALL_WORK * leeway;
}

bool td_tape_holds_tensors(const td_tape *tape)
{
    return tape->holds_tensors;
}

void td_tape_free(td_tape *tape)
{
    if (!tape)
        return;
    for (size_t i = 1; i < tape->slot_count; i++)
        td_tensor_unref(tape->slots[i].outline);
    for (size_t i = 0; i < tape->record_count; i++) {
        record *r = &tape->records[i];
        for (size_t p = 0; p < r->app.arg_count; p++)
            drop_arg(&r->app.args[p]);
        free(r->app.args);
        drop_tensors(r->app.result_count, r->app.results);
        free(r->sources.slots);
    }
    free(tape->slots);
    free(tape->records);
    free(tape->results);
    free(tape);
}

bool td_wants_item(const td_gradients *g, size_t parameter, size_t item)
{
    size_t edge = g->first_edge[parameter] + item;
    return edge < g->first_edge[parameter + 1] && g->edges[edge].wanted;
}

void td_give_item(td_gradients *g, size_t parameter, size_t item, td_tensor *gradient)
{
    if (td_wants_item(g, parameter, item))
        g->edges[g->first_edge[parameter] + item].gradient = gradient;
}

/* Gives a gradient the shape, dtype and device of its tensor. */
static td_tensor *conform(td_scope *s, td_tensor *gradient, td_tensor *like)
{
    if (!td_tensor_same_shape(gradient, like)) {
        td_shape shape = td_broadcast(s, 2, (td_tensor *[]){gradient, like});
        gradient = td_expand(s, gradient, shape.rank, shape.sizes);
        gradient = td_sum_to(s, gradient, like->rank, like->shape);
    }
    return td_move(s, gradient, like->dtype, like->device);
}

/* `*total` is NULL or an owned reference. */
static void accumulate(td_scope *s, td_tensor **total, td_tensor *gradient)
{
    td_tensor *sum = *total ? td_add(s, *total, gradient) : gradient;
    if (td_failed(s))
        return;
    td_tensor_unref(*total);
    *total = td_tensor_ref(sum);
}

static void differentiate(td_scope *s, const td_tape *tape, const record *r, td_tensor **gradients)
{
    td_tensor **arrived = &gradients[r->first_result];
    bool reached = false;
    for (size_t i = 0; i < r->app.result_count; i++)
        if (arrived[i])
            reached = td_scope_take(s, arrived[i]) != NULL;
    if (!reached)
        return;

    const uint32_t *slots = r->sources.slots;
    size_t edge_count = r->sources.first[TD_MAX_PARAMETERS];
    td_tape_edge *edges = td_scope_allocate(s, edge_count, sizeof *edges);
    for (size_t i = 0; i < edge_count; i++)
        edges[i] = (td_tape_edge){slots[i] != 0};
    r->app.op->backward(s, &r->app, &(td_gradients){arrived, edges, r->sources.first});
    for (size_t i = 0; i < edge_count && !td_failed(s); i++)
        if (edges[i].gradient)
            accumulate(s, &gradients[slots[i]],
                       conform(s, edges[i].gradient, tape->slots[slots[i]].outline));
    memset((void *)arrived, 0, r->app.result_count * sizeof(td_tensor *));
}

static void seed(td_scope *s, const td_tape *tape, td_tensor *const *given, td_tensor **gradients)
{
    for (size_t i = 0; i < tape->result_count; i++) {
        if (!given[i] || !tape->results[i])
            continue;
        td_tensor *result = tape->slots[tape->results[i]].outline;
        if (TD_CHECK(s, td_tensor_same_shape(given[i], result),
                     "the gradient has shape %s, but the result has shape %s", TD_SHAPE(given[i]),
                     TD_SHAPE(result)))
            accumulate(s, &gradients[tape->results[i]], conform(s, given[i], result));
    }
}

td_status td_tape_backward(const td_tape *tape, td_tensor *const *result_gradients,
                           td_tensor **input_gradients, td_error *err)
{
    td_scope s;
    td_scope_open(&s, tape->runtime, err);
    td_tensor **gradients = td_scope_allocate(&s, tape->slot_count, sizeof(td_tensor *));
    memset((void *)gradients, 0, tape->slot_count * sizeof(td_tensor *));
    td_mark mark = td_scope_mark(&s);
    seed(&s, tape, result_gradients, gradients);
    for (size_t i = tape->record_count; i-- > 0 && !td_failed(&s);) {
        td_scope_release(&s, mark, 0, NULL);
        differentiate(&s, tape, &tape->records[i], gradients);
    }
    for (size_t i = 1; i < tape->slot_count; i++) {
        if (gradients[i] && tape->slots[i].variable)
            accumulate(&s, &input_gradients[tape->slots[i].variable - 1], gradients[i]);
        td_tensor_unref(gradients[i]);
    }
    if (td_scope_close(&s) == TD_OK)
        return TD_OK;
    for (size_t i = 1; i < tape->slot_count; i++)
        if (tape->slots[i].variable)
            td_tensor_unref(TD_TAKE(input_gradients[tape->slots[i].variable - 1]));
    return td_error_prefix(err, "%s: backward", tape->name);
}
