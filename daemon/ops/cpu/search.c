/* The positions of the greatest or least elements. */
#include <math.h>

#include "daemon/ops/cpu/fold_parts.h"

typedef struct search {
    td_fold_plan rows;
    bool greatest;
    const td_runtime *runtime;
} search;

#define DEFINE_SEARCH(name, type, is_nan)                                                   \
    static int64_t name(const td_fold_plan *p, bool greatest, int64_t start, td_poll *poll) \
    {                                                                                       \
        td_wide_block buffer;                                                               \
        type best = 0;                                                                      \
        int64_t found = 0;                                                                  \
        for (int64_t at = 0; at < p->length; at += TD_WIDE_BLOCK) {                         \
            int64_t count = TD_MIN(TD_WIDE_BLOCK, p->length - at);                          \
            if (at > 0 && td_poll_stops(poll, count))                                       \
                break;                                                                      \
            const type *values =                                                            \
                td_stream_read(&p->stream, start + at, count, p->compute, &buffer);         \
            best = at ? best : values[0];                                                   \
            for (int64_t i = 0; i < count; i++) {                                           \
                if (greatest ? values[i] <= best : values[i] >= best)                       \
                    continue;                                                               \
                if (is_nan)                                                                 \
                    return at + i;                                                          \
                best = values[i];                                                           \
                found = at + i;                                                             \
            }                                                                               \
        }                                                                                   \
        return found;                                                                       \
    }
DEFINE_SEARCH(search_reals, double, isnan(values[i]))
DEFINE_SEARCH(search_ints, int64_t, false)

static void search_rows(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const search *job = context;
    const td_fold_plan *p = &job->rows;
    td_poll poll = {job->runtime};
    for (int64_t row = begin; row < end; row++)
        ((int64_t *)p->target->data)[row] = (p->compute == TD_INT64 ? search_ints : search_reals)(
            p, job->greatest, row * p->length, &poll);
}

void td_cpu_find_extreme(td_scope *s, bool greatest, td_tensor *input, unsigned mask,
                         td_tensor *result)
{
    search job = {{.compute = td_wide_dtype(input->dtype), .target = result}, greatest, s->runtime};
    td_fold_arrange(&job.rows, input, mask, input->rank, false);
    td_parallel_for(s->runtime, result->count, td_grain(job.rows.length), search_rows, &job);
}
