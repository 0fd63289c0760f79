/* The Trace Event Format, which Perfetto and chrome://tracing open. Its times are microseconds. */
#include <inttypes.h>

#include "common/json.h"
#include "common/memory.h"
#include "common/profile/trace.h"

enum {
    /* Perfetto wants a thread's number to be unique among all processes. */
    FIRST_THREAD = 10000,
    /* An event's texts, with every byte escaped, and all that stands around them. */
    LINE_SIZE = 6 * TD_MAX_EVENT_BYTES + 1024,
};

typedef struct writer {
    const td_trace *trace;
    FILE *out;
    uint64_t *first_threads; /* for each process */
    char line[LINE_SIZE];
} writer;

/* There are a great many slices, and printf would take most of the time. */
static char *put_number(char *at, const char *before, uint64_t number)
{
    char digits[20], *first = digits + sizeof digits;
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    return mempcpy(stpcpy(at, before), first, (size_t)(digits + sizeof digits - first));
}

static char *put_time(char *at, const char *before, int64_t nanoseconds)
{
    char *point = put_number(at, before, (uint64_t)nanoseconds / 1000);
    at = put_number(point, "", 1000 + (uint64_t)nanoseconds % 1000);
    *point = '.';
    return at;
}

static char *put_word(char *at, const char *before, const td_word *word)
{
    return word ? stpcpy(stpcpy(at, before), word->json) : at;
}

static char *start_event(writer *w, const char *phase, const td_slice *slice, int64_t time)
{
    char *at = stpcpy(stpcpy(w->line, ",\n{\"ph\":"), phase);
    at = put_number(at, ",\"pid\":", slice->process + 1);
    at = put_number(at, ",\"tid\":", w->first_threads[slice->process] + slice->track);
    return put_time(at, ",\"ts\":", time);
}

static void end_event(const writer *w, char *at, const char *closing)
{
    fwrite(w->line, 1, (size_t)(stpcpy(at, closing) - w->line), w->out);
}

/* Events are numbered by their places, since JSON's readers round 64-bit ids. */
static uint64_t number_of(const writer *w, const td_slice *slice)
{
    return (uint64_t)(slice - w->trace->slices) + 1;
}

static void write_slice(writer *w, const td_slice *slice)
{
    char *at = start_event(w, "\"X\"", slice, slice->start);
    at = put_time(at, ",\"dur\":", slice->end - slice->start);
    at = put_word(at, ",\"cat\":", slice->category);
    at = put_word(at, ",\"name\":", slice->name);
    at = put_number(at, ",\"args\":{\"id\":", number_of(w, slice));
    if (slice->parent && !slice->parent->hidden)
        at = put_number(at, ",\"parent\":", number_of(w, slice->parent));
    if (slice->bytes)
        at = put_number(at, ",\"bytes\":", slice->bytes);
    at = put_word(at, ",\"detail\":", slice->detail);
    at = put_word(at, ",\"shapes\":", slice->shapes);
    if (slice->has_memory)
        at = put_number(at, ",\"memory\":", slice->memory);
    if (slice->outcome != TD__PROFILE_EVENT__OUTCOME__SUCCEEDED)
        at = stpcpy(at, slice->outcome == TD__PROFILE_EVENT__OUTCOME__UNANSWERED
                            ? ",\"outcome\":\"unanswered\""
                            : ",\"outcome\":\"failed\"");
    end_event(w, at, "}}");
}

static void write_arrow_end(writer *w, const char *phase, const td_slice *slice, uint64_t arrow)
{
    char *at = put_number(start_event(w, phase, slice, slice->start), ",\"id\":", arrow);
    end_event(w, at, ",\"cat\":\"request\",\"name\":\"request\"}");
}

static void write_slices(writer *w)
{
    for (size_t i = 0; i < w->trace->shown_count; i++) {
        const td_slice *slice = w->trace->shown[i];
        write_slice(w, slice);
        if (slice->is_handler && slice->parent && !slice->parent->hidden) {
            write_arrow_end(w, "\"s\"", slice->parent, number_of(w, slice));
            write_arrow_end(w, "\"f\",\"bp\":\"e\"", slice, number_of(w, slice));
        }
        if (slice->has_memory) {
            char *at = start_event(w, "\"C\",\"name\":\"tensor memory\"", slice, slice->end);
            end_event(w, put_number(at, ",\"args\":{\"bytes\":", slice->memory), "}}");
        }
    }
}

/* `kind` is "process" or "thread". */
static void write_name(const writer *w, const char *kind, size_t process, uint64_t thread,
                       const char *json, size_t place)
{
    fprintf(w->out,
            "%s\n{\"ph\":\"M\",\"pid\":%zu,\"tid\":%" PRIu64
            ",\"name\":\"%s_name\",\"args\":{\"name\":%s}},"
            "\n{\"ph\":\"M\",\"pid\":%zu,\"tid\":%" PRIu64
            ",\"name\":\"%s_sort_index\",\"args\":{\"sort_index\":%zu}}",
            process || thread ? "," : "", process + 1, thread, kind, json, process + 1, thread,
            kind, place);
}

static void write_names(writer *w)
{
    uint64_t thread = FIRST_THREAD;
    for (size_t i = 0; i < w->trace->process_count; i++) {
        const td_process *process = &w->trace->processes[i];
        write_name(w, "process", i, 0, *process->name->text ? process->name->json : "\"client\"",
                   i);
        w->first_threads[i] = thread;
        for (size_t j = 0; j < process->thread_count; j++)
            write_name(w, "thread", i, thread++, process->threads[j]->json, j);
        for (size_t j = 0; j < process->lane_count; j++) {
            snprintf(w->line, sizeof w->line, "\"requests %zu\"", j + 1);
            write_name(w, "thread", i, thread++, w->line, process->thread_count + j);
        }
    }
}

static void write_summary(const td_trace *trace, FILE *out)
{
    const uint64_t second = 1000000000;
    for (size_t i = 0; i < trace->row_count; i++) {
        const td_summary_row *row = &trace->rows[i];
        fprintf(out,
                "%s\n{\"worker\":%s,\"category\":%s,\"name\":%s,\"count\":%" PRIu64
                ",\"self_time\":%" PRIu64 ".%09" PRIu64 ",\"total_time\":%" PRIu64 ".%09" PRIu64
                ",\"bytes\":%" PRIu64 "}",
                i ? "," : "", row->worker ? trace->processes[row->process].name->json : "null",
                row->category->json, row->name->json, row->count, row->self_time / second,
                row->self_time % second, row->total_time / second, row->total_time % second,
                row->bytes);
    }
}

void td_trace_write(const td_trace *trace, const char *id, FILE *out)
{
    TD_AUTO_FREE uint64_t *first_threads = TD_NEW_ARRAY(uint64_t, trace->process_count);
    writer w = {trace, out, first_threads};
    fputs("{\"traceEvents\":[", out);
    write_names(&w);
    write_slices(&w);
    fputs("\n],\n\"displayTimeUnit\":\"ns\",\n\"otherData\":{\"id\":", out);
    td_print_json_string(out, id);
    fprintf(out, ",\"events\":%zu,\"dropped\":%" PRIu64 ",\"summary\":[", trace->shown_count,
            trace->dropped);
    write_summary(trace, out);
    fputs("\n]}}\n", out);
}
