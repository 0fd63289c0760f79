/* Puts all events on the first process's clock, knowing only that no message arrives before it is
 * sent. A request and its handler give two such messages.
 *
 * First each clock gets a straight line onto the clocks that already have one, hop by hop. No line
 * fits a clock whose rate changes, and lines do not look ahead to later hops. So the messages are
 * then visited in causal order, and each end moves as little from its line as causality demands.
 * Other times are interpolated, which keeps their order. */
#include <math.h>

#include "common/memory.h"
#include "common/profile/trace.h"

enum {
    MAX_RATE = 16, /* times as fast, or as slow */
    BISECTIONS = 48,
};

#define MAX_TIME 0x1p61

/* One end of a message. */
typedef struct anchor {
    int64_t local;
    int64_t time;   /* on the common clock */
    int64_t latest; /* any later, and some message would reach the first process too late */
    uint32_t process;
    bool arrives, ordered;
    size_t message;
    struct anchor *other;
} anchor;

typedef struct timeline {
    anchor *anchors; /* by local time */
    size_t count;
    size_t ordered;
    bool placed;
    size_t ties; /* its messages with those that are placed */
} timeline;

typedef struct alignment {
    anchor *anchors;
    size_t count;
    timeline *timelines;
    size_t timeline_count;
} alignment;

static int64_t to_time(double time)
{
    return (int64_t)fmax(fmin(time, MAX_TIME), -MAX_TIME);
}

/* ---- Messages */

static void add_message(alignment *a, const td_slice *from, int64_t sent, const td_slice *to,
                        int64_t arrived)
{
    size_t message = a->count / 2;
    a->anchors[a->count++] = (anchor){sent, .process = from->process, .message = message};
    a->anchors[a->count++] =
        (anchor){arrived, .process = to->process, .arrives = true, .message = message};
}

static int compare_anchors(const void *first, const void *second)
{
    const anchor *a = first, *b = second;
    if (a->process != b->process)
        return TD_COMPARE(a->process, b->process);
    return a->local != b->local ? TD_COMPARE(a->local, b->local) : b->arrives - a->arrives;
}

static bool has_crossed(const td_slice *slice)
{
    return slice->is_handler && slice->parent && slice->parent->process != slice->process;
}

static void find_messages(alignment *a, const td_trace *trace)
{
    size_t handlers = 0;
    for (size_t i = 0; i < trace->slice_count; i++)
        handlers += has_crossed(&trace->slices[i]);
    a->anchors = TD_NEW_ARRAY(anchor, 4 * handlers);
    for (size_t i = 0; i < trace->slice_count; i++) {
        const td_slice *handler = &trace->slices[i], *request = handler->parent;
        if (!has_crossed(handler))
            continue;
        add_message(a, request, request->start, handler, handler->start);
        if (request->outcome != TD__PROFILE_EVENT__OUTCOME__UNANSWERED)
            add_message(a, handler, handler->end, request, request->end);
    }
    qsort(a->anchors, a->count, sizeof *a->anchors, compare_anchors);

    TD_AUTO_FREE anchor **first_ends = TD_NEW_ARRAY(anchor *, a->count / 2);
    for (anchor *end = a->anchors; end < a->anchors + a->count; end++) {
        timeline *line = &a->timelines[end->process];
        if (line->count++ == 0)
            line->anchors = end;
        end->other = first_ends[end->message];
        if (end->other)
            end->other->other = end;
        first_ends[end->message] = end;
    }
}

/* ---- Straight lines. Times are doubles here, so they count from an anchor. */

/* The offsets that a rate leaves possible, and the local times of the messages that bound them. */
typedef struct corridor {
    double low, high;
    double low_at, high_at;
} corridor;

static corridor measure(const alignment *a, const timeline *line, int64_t origin, double rate)
{
    corridor c = {-INFINITY, INFINITY};
    for (const anchor *end = line->anchors; end < line->anchors + line->count; end++) {
        if (!a->timelines[end->other->process].placed)
            continue;
        double local = (double)(end->local - line->anchors->local);
        double offset = (double)(end->other->time - origin) - rate * local;
        if (end->arrives && offset > c.low) {
            c.low = offset;
            c.low_at = local;
        } else if (!end->arrives && offset < c.high) {
            c.high = offset;
            c.high_at = local;
        }
    }
    return c;
}

/* The rate nearest to 1 that leaves some offset, or else the one that comes closest. The corridor's
 * width is concave in the rate, and its slope is `low_at - high_at`. */
static double find_rate(const alignment *a, const timeline *line, int64_t origin)
{
    corridor c = measure(a, line, origin, 1);
    if (c.low <= c.high)
        return 1;
    bool faster = c.low_at > c.high_at;
    double near = 1, far = faster ? MAX_RATE : 1.0 / MAX_RATE;
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (near + far) / 2;
        c = measure(a, line, origin, middle);
        *(c.low <= c.high || (c.low_at > c.high_at) != faster ? &far : &near) = middle;
    }
    return far;
}

static void place(alignment *a, timeline *line)
{
    const anchor *tie = line->anchors;
    while (line->ties && !a->timelines[tie->other->process].placed)
        tie++;
    int64_t origin = line->ties ? tie->other->time : line->anchors->local;
    double rate = 1, offset = 0;
    if (line->ties) {
        rate = find_rate(a, line, origin);
        corridor c = measure(a, line, origin, rate);
        offset = isinf(c.low) ? c.high : isinf(c.high) ? c.low : (c.low + c.high) / 2;
    }
    line->placed = true;
    for (anchor *end = line->anchors; end < line->anchors + line->count; end++) {
        int64_t elapsed = end->local - line->anchors->local;
        end->time =
            !line->ties ? end->local : to_time((double)origin + offset + rate * (double)elapsed);
        a->timelines[end->other->process].ties++;
    }
}

static void place_all(alignment *a)
{
    for (;;) {
        timeline *best = NULL;
        for (timeline *line = a->timelines; line < a->timelines + a->timeline_count; line++) {
            if (line->count && !line->placed && (!best || line->ties > best->ties))
                best = line;
        }
        if (!best)
            return;
        place(a, best);
    }
}

/* ---- Causality */

/* Each anchor comes after the one before it on its timeline, and after its sending. */
static void order_causally(alignment *a, anchor **order)
{
    bool stuck = false; /* in a cycle, which only false times make */
    for (size_t done = 0; done < a->count;) {
        size_t before = done;
        for (timeline *line = a->timelines; line < a->timelines + a->timeline_count; line++) {
            for (; line->ordered < line->count; line->ordered++) {
                anchor *end = &line->anchors[line->ordered];
                if (end->arrives && !end->other->ordered && !stuck)
                    break;
                stuck = false;
                end->ordered = true;
                order[done++] = end;
            }
        }
        stuck = done == before;
    }
}

static void respect_causality(alignment *a)
{
    TD_AUTO_FREE anchor **order = TD_NEW_ARRAY(anchor *, a->count);
    order_causally(a, order);
    for (size_t i = 0; i < a->count; i++)
        order[i]->latest = order[i]->process == 0 ? order[i]->time : INT64_MAX;
    for (size_t i = a->count; i-- > 0;) {
        anchor *end = order[i];
        if (end + 1 < a->anchors + a->count && end[1].process == end->process)
            end->latest = TD_MIN(end->latest, end[1].latest);
        if (!end->arrives)
            end->latest = TD_MIN(end->latest, end->other->latest);
    }
    for (size_t i = 0; i < a->count; i++) {
        anchor *end = order[i];
        end->time = TD_MIN(end->time, end->latest);
        if (end > a->anchors && end[-1].process == end->process)
            end->time = TD_MAX(end->time, end[-1].time);
        if (end->arrives)
            end->time = TD_MAX(end->time, end->other->time);
    }
}

static int64_t convert(const timeline *line, int64_t local)
{
    size_t low = 0, high = line->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (line->anchors[middle].local < local)
            low = middle + 1;
        else
            high = middle;
    }
    const anchor *next = &line->anchors[TD_MIN(low, line->count - 1)];
    if (low == 0 || next->local <= local)
        return next->time + (local - next->local);
    const anchor *last = next - 1;
    double rate = (double)(next->time - last->time) / (double)(next->local - last->local);
    return TD_MIN(last->time + llround(rate * (double)(local - last->local)), next->time);
}

void td_trace_align(td_trace *trace)
{
    TD_AUTO_FREE timeline *timelines = TD_NEW_ARRAY(timeline, trace->process_count);
    alignment a = {.timelines = timelines, .timeline_count = trace->process_count};
    find_messages(&a, trace);
    place_all(&a);
    respect_causality(&a);
    for (td_slice *slice = trace->slices; slice < trace->slices + trace->slice_count; slice++) {
        const timeline *line = &timelines[slice->process];
        if (line->count) {
            slice->start = convert(line, slice->start);
            slice->end = convert(line, slice->end);
        }
    }
    free(a.anchors);
}
