/* Stamps rows.inc out. This file is compiled once for each instruction set. */
#include "daemon/ops/layers/rows.h"

#include "daemon/ops/cpu/poll.h"
#include "daemon/ops/cpu/simd.h"

/* In the expressions below, the part of a row that is being worked on. */
#define AT(row) LOAD_SOME((row) + at, some, 0)
#define PUT(row, vector) STORE_SOME((row) + at, some, (vector))

/* In a pass that finds its row in the cache, memory is free to bring the next one. */
#define FETCH_NEXT(row, length) __builtin_prefetch((row) + (length) + at)

/* Skips the rest of a long row if the job has been cancelled. The loops below need a `runtime`. */
#define POLL(length)                                                                  \
    if (__builtin_expect(at % TD_POLL_WORK == 0, 0) && td_runtime_cancelled(runtime)) \
    at = (length)

/* Evaluates the expression for each vector of a row. */
#define FOR_VECTORS(length, ...)                                                    \
    do {                                                                            \
        int64_t at = 0;                                                             \
        while (at + LANES <= (length)) {                                            \
            const int64_t some = LANES, stop = TD_MIN((length), at + TD_POLL_WORK); \
            for (; at + LANES <= stop; at += LANES) {                               \
                __VA_ARGS__;                                                        \
            }                                                                       \
            POLL(length);                                                           \
        }                                                                           \
        if (at < (length)) {                                                        \
            const int64_t some = (length)-at;                                       \
            __VA_ARGS__;                                                            \
        }                                                                           \
    } while (0)

enum {
    SUM_BLOCK = 2048
};

/* Sums the expression over a row. Two sums that take turns hide the delay of an addition, and
 * blocks that are added up in float64 keep a long row accurate. */
#define SUM_VECTORS(length, expression)                                          \
    __extension__({                                                              \
        double total = 0;                                                        \
        int64_t at = 0;                                                          \
        while (at + LANES <= (length)) {                                         \
            const int64_t some = LANES, stop = TD_MIN((length), at + SUM_BLOCK); \
            T sums = K(0), others = K(0);                                        \
            for (; at + LANES <= stop; at += LANES) {                            \
                T next = others + (expression);                                  \
                others = sums;                                                   \
                sums = next;                                                     \
            }                                                                    \
            total += SUM_LANES(sums + others);                                   \
            POLL(length);                                                        \
        }                                                                        \
        if (at < (length)) {                                                     \
            const int64_t some = (length)-at;                                    \
            T rest = (expression);                                               \
            for (int64_t lane = 0; lane < some; lane++)                          \
                total += rest[lane];                                             \
        }                                                                        \
        total;                                                                   \
    })

#define TD_TEMPLATE "daemon/ops/layers/rows.inc"
#include "daemon/ops/cpu/stamp.h"

#define LOOPS(suffix)                                                                        \
    {                                                                                        \
        softmax_##suffix, softmax_backward_##suffix, norm_##suffix, norm_backward_##suffix,  \
            channel_moments_##suffix, channel_norm_##suffix, channel_norm_backward_##suffix, \
            class_loss_##suffix, class_loss_backward_##suffix, rotate_##suffix               \
    }

const td_row_loop_set TD_SIMD(td_row_loops) = {LOOPS(f32), LOOPS(f64)};
