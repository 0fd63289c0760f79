/* What one worker's tensors and kernels share: memory accounting and the executor threads. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "common/fair_queue.h"

typedef struct td_runtime td_runtime;
typedef struct td_budget td_budget;

typedef struct td_runtime_options {
    size_t threads;            /* executor threads, at least 1 */
    uint64_t max_tensor_bytes; /* of one tensor, also one that is only a broadcast view */
    uint64_t max_memory_bytes; /* of all tensor storage on the host; see also budget.h */
    uint64_t max_device_bytes; /* the same on each GPU; 0 for all that it has */
    const char *cuda_module;   /* the path of the CUDA back end, or NULL */
} td_runtime_options;

td_status td_runtime_new(const td_runtime_options *options, td_runtime **runtime, td_error *err);

/* Waits for the jobs already submitted. Every tensor must have been freed by then. */
void td_runtime_free(td_runtime *runtime);

/* The bytes of all live tensor storage, on every device. Any thread. */
uint64_t td_runtime_tensor_bytes(const td_runtime *runtime);

/* The part of them that is in host memory. */
uint64_t td_runtime_host_bytes(const td_runtime *runtime);

td_budget *td_runtime_budget(const td_runtime *runtime);

/* Work for an executor thread, embedded in its owner. The pool does not touch it after `run`
 * starts, so `run` may free it. */
typedef struct td_work_item {
    void (*run)(struct td_work_item *job);
    uint64_t client;              /* any number that tells whose work it is */
    const atomic_bool *cancelled; /* optional; see td_runtime_cancelled() */
    td_fair_item queued;
} td_work_item;

/* A client's jobs start in order of submission, and clients take turns. Any thread. */
void td_runtime_submit(td_runtime *runtime, td_work_item *job);

/* Whether nobody wants the result of the job that this thread runs, or helps with. It stays true
 * for the rest of that job. A kernel asks between steps of some milliseconds, and may then return
 * with its outputs unwritten. It is always false on a thread that is not an executor. */
bool td_runtime_cancelled(const td_runtime *runtime);

size_t td_runtime_threads(const td_runtime *runtime);

/* Works on the items from `begin` up to `end`. No two pieces that run at once have the same
 * `thread_index`, which is below td_runtime_threads(): use it to pick scratch memory, and nothing
 * else. */
typedef void td_piece(void *context, int64_t begin, int64_t end, size_t thread_index);

/* Cuts `count` items into pieces of `grain`, whatever the number of threads, and returns when all
 * are done. The caller works too and idle executors help, so any thread may call it, also from
 * within a piece. Once td_runtime_cancelled() is true, pieces that have not begun are left out. */
void td_parallel_for(td_runtime *runtime, int64_t count, int64_t grain, td_piece *piece,
                     void *context);

/* The grain for items that each take about `work` simple operations. */
static inline int64_t td_grain(int64_t work)
{
    enum {
        PIECE_WORK = 1 << 16
    };
    return work >= PIECE_WORK ? 1 : PIECE_WORK / (work < 1 ? 1 : work);
}

/* The layer above keeps its registry here. `make` runs at the first call, and `destroy` when the
 * runtime is freed. Any thread. */
void *td_runtime_registry(td_runtime *runtime, void *(*make)(void), void (*destroy)(void *));

/* A number that this runtime has not given before, never 0. Any thread. */
uint64_t td_runtime_serial(td_runtime *runtime);

/* The bytes of freed storage kept for reuse. They go back to the system after an idle second. */
uint64_t td_runtime_cached_bytes(td_runtime *runtime);
