/* For loops that can be long within one piece of td_parallel_for(). They count their work, and ask
 * now and then whether the job has been cancelled. */
#pragma once

#include "common/memory.h"
#include "daemon/tensor/runtime.h"

enum {
    TD_POLL_WORK = 1 << 16 /* simple operations between two questions */
};

/* One thread's. Start it as `{runtime}`. */
typedef struct td_poll {
    const td_runtime *runtime;
    uint64_t work;
} td_poll;

/* Whether to stop instead of doing that much more work. Once true, it stays true. */
static inline bool td_poll_stops(td_poll *poll, int64_t work)
{
    poll->work += (uint64_t)work;
    if (__builtin_expect(poll->work < TD_POLL_WORK, 1))
        return false;
    bool cancelled = td_runtime_cancelled(poll->runtime);
    poll->work = cancelled ? TD_POLL_WORK : 0;
    return cancelled;
}

/* How far a loop may go from `at` before it asks again. That is nowhere if it is to stop. */
static inline __attribute__((always_inline)) int64_t td_poll_until(td_poll *poll, int64_t at,
                                                                   int64_t end)
{
    if (!poll)
        return end;
    int64_t count = TD_MIN(end - at, TD_POLL_WORK);
    return count <= 0 || td_poll_stops(poll, count) ? at : at + count;
}

/* A loop of `i` from `begin` up to `end`, which ends early if the job is cancelled. With NULL for
 * `poll`, it compiles to a plain loop. Its body must not `break`. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define TD_POLLED_FOR(poll, i, begin, end)                                                     \
    for (int64_t i = (begin), i##_stop = 0; i < (i##_stop = td_poll_until((poll), i, (end)));) \
        for (; i < i##_stop; i++)
/* NOLINTEND(bugprone-macro-parentheses) */
