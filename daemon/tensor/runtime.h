/* What one worker's tensors and kernels share: memory accounting and the executor threads. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

typedef struct td_runtime td_runtime;

typedef struct td_runtime_options {
    size_t threads;            /* executor threads, at least 1 */
    uint64_t max_tensor_bytes; /* of one tensor, also one that is only a broadcast view */
    uint64_t max_memory_bytes; /* of all tensor storage together */
} td_runtime_options;

td_status td_runtime_new(const td_runtime_options *options, td_runtime **runtime, td_error *err);

/* Waits for the jobs already submitted. Every tensor must have been freed by then. */
void td_runtime_free(td_runtime *runtime);

/* The bytes of all live tensor storage. Any thread. */
uint64_t td_runtime_tensor_bytes(const td_runtime *runtime);

/* Work for an executor thread, embedded in its owner. The pool does not touch it after `run`
 * starts, so `run` may free it. */
typedef struct td_job {
    void (*run)(struct td_job *job);
    struct td_job *next;
} td_job;

/* Jobs start in order of submission. Any thread. */
void td_runtime_submit(td_runtime *runtime, td_job *job);
