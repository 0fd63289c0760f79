#include "common/profile/trace.h"

#include "common/json.h"
#include "common/memory.h"

enum {
    MAX_PROCESSES = 4096
};

/* With these bounds, no sum or product of times below overflows. */
#define MAX_START (INT64_C(1) << 61)
#define MAX_DURATION (UINT64_C(1) << 55)

static const td_word *intern(td_trace *trace, const char *text)
{
    size_t length = strlen(text), json_size = 0;
    td_word *word = NULL;
    HASH_FIND(hh, trace->words, text, length, word);
    if (word)
        return word;
    word = td_allocate(1, sizeof *word + length + 1);
    memcpy(word->text, text, length + 1);
    FILE *json = open_memstream(&word->json, &json_size);
    if (!json)
        abort();
    td_print_json_string(json, text);
    fclose(json);
    HASH_ADD_KEYPTR(hh, trace->words, word->text, length, word);
    return word;
}

static const td_word *intern_optional(td_trace *trace, const char *text)
{
    return *text ? intern(trace, text) : NULL;
}

/* ---- Unpacking */

typedef struct scratch {
    size_t used;
    uint64_t room[TD_MAX_EVENT_BYTES];
} scratch;

static void *take_room(void *argument, size_t size)
{
    scratch *self = argument;
    size_t count = size / sizeof *self->room + 1;
    if (count > TD_COUNT(self->room) - self->used)
        return NULL;
    self->used += count;
    return &self->room[self->used - count];
}

static void keep_room(void *argument, void *pointer)
{
}

typedef struct reader {
    td_trace *trace;
    size_t slice_capacity, process_capacity;
} reader;

static bool find_process(reader *r, const char *name, uint32_t *index)
{
    td_trace *trace = r->trace;
    for (*index = 0; *index < trace->process_count; ++*index) {
        if (strcmp(trace->processes[*index].name->text, name) == 0)
            return true;
    }
    if (trace->process_count == MAX_PROCESSES)
        return false;
    TD_RESERVE(trace->processes, r->process_capacity, trace->process_count + 1);
    trace->processes[trace->process_count++] = (td_process){.name = intern(trace, name)};
    return true;
}

static bool add_slice(reader *r, const Td__ProfileEvent *event)
{
    td_trace *trace = r->trace;
    uint32_t process = 0;
    if (!event || event->start > (uint64_t)MAX_START || event->duration > MAX_DURATION ||
        !find_process(r, event->worker, &process))
        return false;
    TD_RESERVE(trace->slices, r->slice_capacity, trace->slice_count + 1);
    trace->slices[trace->slice_count++] = (td_slice){
        .id = event->id,
        .parent_id = event->parent,
        .category = intern(trace, event->category),
        .name = intern(trace, event->name),
        .thread = intern_optional(trace, event->thread),
        .detail = intern_optional(trace, event->detail),
        .shapes = intern_optional(trace, event->shapes),
        .start = (int64_t)event->start,
        .end = (int64_t)(event->start + event->duration),
        .bytes = event->bytes,
        .memory = event->memory,
        .process = process,
        .outcome = event->outcome,
        .hidden = event->hidden,
        .has_memory = event->measured_case == TD__PROFILE_EVENT__MEASURED_MEMORY,
        .is_handler = strcmp(event->category, TD_HANDLER_CATEGORY) == 0,
    };
    return true;
}

static void read_events(td_trace *trace, const td_events *events)
{
    reader r = {trace};
    size_t size = td_buffer_size(&events->frames);
    ProtobufCBinaryData row = {size, size ? td_buffer_data(&events->frames) : NULL}, packed;
    TD_AUTO_FREE scratch *room = TD_NEW(scratch);
    ProtobufCAllocator allocator = {take_room, keep_room, room};
    while (td_events_next(&row, &packed, &trace->dropped)) {
        room->used = 0;
        trace->dropped +=
            !add_slice(&r, td__profile_event__unpack(&allocator, packed.len, packed.data));
    }
}

/* ---- Putting them in order */

static int compare_names(const void *a, const void *b)
{
    return strverscmp(((const td_process *)a)->name->text, ((const td_process *)b)->name->text);
}

static void sort_processes(td_trace *trace)
{
    size_t count = trace->process_count;
    TD_AUTO_FREE td_process *before = TD_NEW_ARRAY(td_process, count);
    TD_AUTO_FREE uint32_t *places = TD_NEW_ARRAY(uint32_t, count);
    memcpy(before, trace->processes, count * sizeof *before);
    qsort(trace->processes, count, sizeof *before, compare_names);
    for (size_t i = 0; i < count; i++) {
        while (trace->processes[places[i]].name != before[i].name)
            places[i]++;
    }
    for (size_t i = 0; i < trace->slice_count; i++)
        trace->slices[i].process = places[trace->slices[i].process];
}

static int compare_ids(const void *a, const void *b)
{
    return TD_COMPARE(((const td_slice *)a)->id, ((const td_slice *)b)->id);
}

/* An event comes twice when a worker is profiled both as a whole and through a request. */
static void link_slices(td_trace *trace)
{
    td_slice *slices = trace->slices;
    qsort(slices, trace->slice_count, sizeof *slices, compare_ids);
    size_t count = 1;
    for (size_t i = 1; i < trace->slice_count; i++) {
        if (slices[i].id != slices[count - 1].id)
            slices[count++] = slices[i];
    }
    trace->slice_count = count;
    for (size_t i = 0; i < count; i++) {
        td_slice wanted = {.id = slices[i].parent_id};
        if (wanted.id && wanted.id != slices[i].id)
            slices[i].parent = bsearch(&wanted, slices, count, sizeof *slices, compare_ids);
    }
}

static int compare_times(const void *first, const void *second)
{
    const td_slice *a = *(td_slice *const *)first, *b = *(td_slice *const *)second;
    if (a->start != b->start)
        return TD_COMPARE(a->start, b->start);
    return a->end != b->end ? TD_COMPARE(b->end, a->end) : TD_COMPARE(a->id, b->id);
}

static void order_by_time(td_trace *trace)
{
    trace->shown = TD_NEW_ARRAY(td_slice *, trace->slice_count);
    for (size_t i = 0; i < trace->slice_count; i++) {
        if (!trace->slices[i].hidden)
            trace->shown[trace->shown_count++] = &trace->slices[i];
    }
    qsort((void *)trace->shown, trace->shown_count, sizeof(td_slice *), compare_times);
    int64_t origin = trace->shown_count ? trace->shown[0]->start : 0;
    for (size_t i = 0; i < trace->slice_count; i++) {
        trace->slices[i].start -= origin;
        trace->slices[i].end -= origin;
    }
}

td_trace *td_trace_new(const td_events *events)
{
    td_trace *trace = TD_NEW(td_trace);
    trace->dropped = events->dropped;
    read_events(trace, events);
    if (trace->slice_count == 0)
        return trace;
    sort_processes(trace);
    link_slices(trace);
    td_trace_align(trace);
    order_by_time(trace);
    td_trace_lay_out(trace);
    td_trace_summarize(trace);
    return trace;
}

void td_trace_free(td_trace *trace)
{
    if (!trace)
        return;
    TD_HASH_DRAIN(word, trace->words) {
        free(word->json);
        free(word);
    }
    for (size_t i = 0; i < trace->process_count; i++)
        free((void *)trace->processes[i].threads);
    free(trace->processes);
    free(trace->slices);
    free((void *)trace->shown);
    free(trace->rows);
    free(trace);
}
