#include "daemon/task/span.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

#include "common/clock.h"
#include "common/memory.h"
#include "daemon/task/task_parts.h"
#include "daemon/tensor/gpu.h"

enum {
    SHORTEST_WAIT = 20000, /* nanoseconds */
    SHAPES_SIZE = 512,
};

td_span *td_span_open(td_task *task, td_span_kind kind, const void *key, const char *category,
                      const char *name)
{
    td_recording *recording = task->recording;
    if (!td_recording_is_on(recording))
        return NULL;
    td_span *span = TD_NEW(td_span);
    span->key = key;
    span->id = td_recording_next_id(recording);
    span->parent = task->parent;
    span->category = category;
    span->wants_shapes = td_recording_wants_shapes(recording);
    td_event_copy_text(span->name, sizeof span->name, name);
    if (kind == TD_SPAN_WORK) {
        if (td_recording_wants_memory(recording))
            span->runtime = task->scheduler->runtime;
        task->work = span;
        return span;
    }
    if (kind == TD_SPAN_PARENT)
        task->parent = span->id;
    DL_APPEND(task->spans, span);
    span->start = td_now_nanoseconds();
    return span;
}

td_span *td_span_find(const td_task *task, const void *key)
{
    /* Nested spans end last first, and requests mostly in their order. */
    td_span *span = task->spans;
    if (span && span->prev->key == key)
        return span->prev;
    while (span && span->key != key)
        span = span->next;
    return span;
}

void td_span_describe(td_span *span, const char *detail)
{
    if (span && detail)
        td_event_copy_text(span->detail, sizeof span->detail, detail);
}

void td_span_add_shape(td_span *span, const td_tensor *tensor)
{
    if (!span || !span->wants_shapes || !tensor)
        return;
    if (!span->shapes)
        span->shapes = td_allocate(SHAPES_SIZE, 1);
    size_t used = strlen(span->shapes), room = SHAPES_SIZE - used;
    if ((size_t)snprintf(span->shapes + used, room, "%s%s%s", used ? " " : "",
                         td_dtype_name(tensor->dtype),
                         td_shape_text(tensor->rank, tensor->shape).text) >= room) {
        memcpy(span->shapes + SHAPES_SIZE - sizeof "...", "...", sizeof "...");
        span->wants_shapes = false;
    }
}

// NOLINTNEXTLINE(misc-no-recursion): values are of bounded depth
void td_span_add_shapes(td_span *span, const td_value *value)
{
    if (value->kind == TD_VALUE_TENSOR || value->kind == TD_VALUE_LITERAL)
        td_span_add_shape(span, value->tensor);
    for (size_t i = 0; span && span->wants_shapes && td_value_has_items(value) && i < value->count;
         i++)
        td_span_add_shapes(span, &value->items[i]);
}

// NOLINTNEXTLINE(misc-no-recursion): values are of bounded depth
static uint64_t bytes_of(const td_value *value)
{
    uint64_t bytes = value->kind == TD_VALUE_TENSOR ? td_tensor_bytes(value->tensor) : 0;
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        bytes += bytes_of(&value->items[i]);
    return bytes;
}

/* ---- Ending */

static Td__ProfileEvent event_of(const td_span *span)
{
    Td__ProfileEvent event = TD__PROFILE_EVENT__INIT;
    event.id = span->id;
    event.parent = span->parent;
    event.category = (char *)span->category;
    event.name = (char *)span->name;
    event.start = (uint64_t)span->start;
    event.duration = (uint64_t)(span->end - span->start);
    event.bytes = span->bytes;
    event.detail = (char *)span->detail;
    event.outcome = span->outcome;
    event.hidden = span->hidden;
    if (span->shapes)
        event.shapes = span->shapes;
    if (span->runtime) {
        event.measured_case = TD__PROFILE_EVENT__MEASURED_MEMORY;
        event.memory = span->memory;
    }
    return event;
}

static void record(const td_task *task, const Td__ProfileEvent *event, const pthread_t *executor)
{
    if (td_recording_is_on(task->recording) &&
        (event->duration >= SHORTEST_WAIT || strcmp(event->category, TD_QUEUE_CATEGORY) != 0))
        td_recording_add(task->recording, event, executor);
}

static void free_span(td_span *span)
{
    free(span->shapes);
    free(span->timers);
    free(span);
}

static void finish(td_task *task, td_span *span)
{
    span->end = td_now_nanoseconds();
    DL_DELETE(task->spans, span);
    if (task->parent == span->id)
        task->parent = span->parent;
    if (task->failure && span->outcome == TD__PROFILE_EVENT__OUTCOME__SUCCEEDED)
        span->outcome = TD__PROFILE_EVENT__OUTCOME__FAILED;
    Td__ProfileEvent event = event_of(span);
    record(task, &event, NULL);
    free_span(span);
}

void td_span_close(td_task *task, const void *key)
{
    td_span *span = td_span_find(task, key);
    if (span)
        finish(task, span);
}

void td_spans_end(td_task *task)
{
    while (task->spans)
        finish(task, task->spans->prev); // NOLINT(clang-analyzer-unix.Malloc): it leaves the list
}

/* ---- Work */

td_span *td_span_take_work(td_task *task, bool offloaded)
{
    if (!task->work && offloaded)
        td_span_work(task, "compute", task->label);
    td_span *span = TD_TAKE(task->work);
    if (span && offloaded) {
        span->submitted = td_now_nanoseconds();
        span->gpus = task->scheduler->runtime;
    }
    return span;
}

td_status td_span_run(td_span *span, td_continuation work, void *self, td_error *err)
{
    span->thread = pthread_self();
    span->start = td_now_nanoseconds();
    span->timers = span->gpus ? td_gpu_timers_start(span->gpus) : NULL;
    td_status status = work(self, err);
    if (span->timers)
        td_gpu_timers_stop(span->gpus, span->timers);
    span->end = td_now_nanoseconds();
    if (status != TD_OK)
        span->outcome = TD__PROFILE_EVENT__OUTCOME__FAILED;
    else if (span->results)
        span->bytes += bytes_of(span->results);
    if (span->runtime)
        span->memory = td_runtime_tensor_bytes(span->runtime);
    return status;
}

/* The work ended by waiting for its devices, so their events end with it. */
static void record_devices(td_task *task, td_span *span)
{
    for (int i = 0; span->timers && i < td_gpu_count(span->gpus); i++) {
        td_device_words device = td_device_text((td_device){TD_CUDA, i});
        Td__ProfileEvent event = TD__PROFILE_EVENT__INIT;
        event.id = td_recording_next_id(task->recording);
        event.parent = span->id;
        event.category = "device";
        event.name = span->name;
        event.thread = device.text;
        event.duration = (uint64_t)TD_MIN(span->timers[i].nanoseconds, span->end - span->start);
        event.start = (uint64_t)span->end - event.duration;
        if (event.duration)
            record(task, &event, NULL);
    }
}

void td_span_finish_work(td_task *task, td_span *span)
{
    if (span->end && span->submitted) {
        Td__ProfileEvent waited = TD__PROFILE_EVENT__INIT;
        waited.id = td_recording_next_id(task->recording);
        waited.parent = span->parent;
        waited.category = TD_QUEUE_CATEGORY;
        waited.name = "for an executor";
        waited.start = (uint64_t)span->submitted;
        waited.duration = (uint64_t)(span->start - span->submitted);
        record(task, &waited, NULL);
    }
    if (span->end) {
        Td__ProfileEvent event = event_of(span);
        event.thread = "loop";
        record(task, &event, span->submitted ? &span->thread : NULL);
        record_devices(task, span);
    }
    free_span(span);
}
