/* Totals by worker, category and name. A slice's self time is the part of it that none of its
 * children covers, on any worker: a request's is spent on the network. */
#include "common/memory.h"
#include "common/profile/trace.h"

typedef struct cover {
    int64_t until;
    uint64_t time;
} cover;

typedef struct total {
    struct {
        const td_word *category, *name;
        uint64_t process;
    } key;
    size_t row;
    UT_hash_handle hh;
} total;

/* The children come in the order of their starts. */
static void cover_parents(const td_trace *trace, cover *covers)
{
    for (size_t i = 0; i < trace->shown_count; i++) {
        const td_slice *child = trace->shown[i], *parent = child->parent;
        if (!parent)
            continue;
        cover *c = &covers[parent - trace->slices];
        int64_t from = TD_MAX(TD_MAX(child->start, parent->start), c->until);
        int64_t to = TD_MIN(child->end, parent->end);
        if (to > from) {
            c->time += (uint64_t)(to - from);
            c->until = to;
        }
    }
}

static int compare_rows(const void *first, const void *second)
{
    const td_summary_row *a = first, *b = second;
    if (a->self_time != b->self_time)
        return TD_COMPARE(b->self_time, a->self_time);
    return a->process != b->process ? TD_COMPARE(a->process, b->process)
                                    : strcmp(a->name->text, b->name->text);
}

static td_summary_row *find_row(td_trace *trace, total **totals, size_t *capacity,
                                const td_slice *slice)
{
    total wanted = {{slice->category, slice->name, slice->process}}, *found = NULL;
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key has no padding
    HASH_FIND(hh, *totals, &wanted.key, sizeof wanted.key, found);
    if (found)
        return &trace->rows[found->row];
    found = TD_NEW(total);
    *found = (total){wanted.key, trace->row_count++};
    HASH_ADD(hh, *totals, key, sizeof found->key, found);
    TD_RESERVE(trace->rows, *capacity, trace->row_count);
    const char *worker = trace->processes[slice->process].name->text;
    trace->rows[found->row] =
        (td_summary_row){*worker ? worker : NULL, slice->category, slice->name, slice->process};
    return &trace->rows[found->row];
}

void td_trace_summarize(td_trace *trace)
{
    TD_AUTO_FREE cover *covers = TD_NEW_ARRAY(cover, trace->slice_count);
    cover_parents(trace, covers);
    total *totals = NULL;
    size_t capacity = 0;
    for (size_t i = 0; i < trace->shown_count; i++) {
        const td_slice *slice = trace->shown[i];
        td_summary_row *row = find_row(trace, &totals, &capacity, slice);
        uint64_t duration = (uint64_t)(slice->end - slice->start);
        row->count++;
        row->total_time += duration;
        row->self_time += duration - covers[slice - trace->slices].time;
        row->bytes += slice->bytes;
    }
    TD_HASH_DRAIN(left, totals)
        free(left);
    if (trace->rows)
        qsort(trace->rows, trace->row_count, sizeof *trace->rows, compare_rows);
}
