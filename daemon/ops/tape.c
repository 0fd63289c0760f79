#include "daemon/ops/tape.h"

#include <string.h>

#include "daemon/ops/apply.h"

td_tape *td_tape_new(const td_scope *s, const char *name)
{
    td_tape *tape = TD_NEW(td_tape);
    tape->runtime = s->runtime;
    tape->registry = s->registry;
    tape->name = name;
    tape->serial = td_runtime_serial(s->runtime);
    tape->slot_count = 1;
    return tape;
}

bool td_tape_tracks(const td_tape *tape, const td_tensor *tensor)
{
    return tape && tensor->tape == tape->serial;
}

static uint32_t slot_of(const td_tape *tape, const td_tensor *tensor)
{
    return td_tape_tracks(tape, tensor) ? tensor->slot : 0;
}

void td_tape_watch(td_tape *tape, td_tensor *tensor, uint32_t variable)
{
    TD_RESERVE(tape->slots, tape->slot_capacity, tape->slot_count + 1);
    tape->slots[tape->slot_count] = (td_tape_slot){td_tensor_meta(tensor), variable};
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
            any |= td_tape_tracks(s->tape, tensors[i]);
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
    return td_tape_tracks(tape, tensor) ? td_tensor_ref(tape->slots[tensor->slot].meta)
                                        : td_tensor_meta(tensor);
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
    td_tape_entry r = {*app, *sources, (uint32_t)tape->slot_count};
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
        tape->records = TD_NEW(td_tape_entry);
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
        td_tensor *meta = tape->slots[r.first_result + i].meta;
        r.app.results[i] = td_tensor_ref(saves & TD_SAVE_RESULTS ? unmarked : meta);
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

bool td_tape_is_small(const td_tape *tape, int size_factor)
{
    /* Inputs and results are counted as well as the applications' own work. */
    return tape->work <= 2 * TD_SMALL_WORK * size_factor;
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
        td_tensor_unref(tape->slots[i].meta);
    for (size_t i = 0; i < tape->record_count; i++) {
        td_tape_entry *r = &tape->records[i];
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
