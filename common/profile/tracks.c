/* Gives each slice a track. A viewer draws a track as a stack, so two slices on one must either not
 * overlap, or lie one inside the other. */
#include "common/memory.h"
#include "common/profile/trace.h"

/* The slice that started last on each lane of a process. */
typedef struct lanes {
    td_slice **tops;
    int64_t *busy_until;
    size_t top_capacity, busy_capacity;
} lanes;

static int compare_threads(const void *first, const void *second)
{
    const char *a = (*(const td_word *const *)first)->text;
    const char *b = (*(const td_word *const *)second)->text;
    int loop_first = (strcmp(b, "loop") == 0) - (strcmp(a, "loop") == 0);
    return loop_first ? loop_first : strverscmp(a, b);
}

static uint32_t find_thread(td_process *process, const td_word *thread)
{
    uint32_t index = 0;
    while (index < process->thread_count && process->threads[index] != thread)
        index++;
    if (index == process->thread_count) {
        TD_RESERVE(process->threads, process->thread_capacity, index + 1);
        process->threads[process->thread_count++] = thread;
    }
    return index;
}

/* A slice goes under its parent if there is room, so that nesting means "on behalf of". */
static bool nest(lanes *own, const td_process *process, td_slice *slice)
{
    td_slice *parent = slice->parent;
    if (!parent || parent->process != slice->process || parent->track < process->thread_count ||
        parent->track - process->thread_count >= process->lane_count || parent->end < slice->end)
        return false;
    td_slice **top = &own->tops[parent->track - process->thread_count];
    while (*top && *top != parent && (*top)->end <= slice->start)
        *top = (*top)->around;
    if (*top != parent)
        return false;
    slice->track = parent->track;
    slice->around = parent;
    *top = slice;
    return true;
}

static void take_lane(lanes *own, td_process *process, td_slice *slice)
{
    size_t lane = 0;
    while (lane < process->lane_count && own->busy_until[lane] >= slice->start)
        lane++;
    if (lane == process->lane_count) {
        process->lane_count++;
        TD_RESERVE(own->tops, own->top_capacity, lane + 1);
        TD_RESERVE(own->busy_until, own->busy_capacity, lane + 1);
    }
    own->tops[lane] = slice;
    own->busy_until[lane] = slice->end;
    slice->track = (uint32_t)(process->thread_count + lane);
}

void td_trace_lay_out(td_trace *trace)
{
    for (size_t i = 0; i < trace->shown_count; i++) {
        if (trace->shown[i]->thread)
            find_thread(&trace->processes[trace->shown[i]->process], trace->shown[i]->thread);
    }
    for (size_t i = 0; i < trace->process_count; i++) {
        td_process *process = &trace->processes[i];
        if (process->threads)
            qsort((void *)process->threads, process->thread_count, sizeof(td_word *),
                  compare_threads);
    }

    TD_AUTO_FREE lanes *all = TD_NEW_ARRAY(lanes, trace->process_count);
    for (size_t i = 0; i < trace->shown_count; i++) {
        td_slice *slice = trace->shown[i];
        td_process *process = &trace->processes[slice->process];
        if (slice->thread)
            slice->track = find_thread(process, slice->thread);
        else if (!nest(&all[slice->process], process, slice))
            take_lane(&all[slice->process], process, slice);
    }
    for (size_t i = 0; i < trace->process_count; i++) {
        free((void *)all[i].tops);
        free(all[i].busy_until);
    }
}
