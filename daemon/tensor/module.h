/* The interface of the CUDA module, which the daemon loads with dlopen. Both C and C++ include
 * this.
 *
 * All work on a device goes through its one stream, in the order of the calls. Any thread may call,
 * but all calls after `open` may wait for the device, so the event loop makes none of them. */
#pragma once

#include <stdint.h>

#include "common/error.h"
#include "daemon/tensor/nccl.h"

#define TD_CUDA_ENTRY "td_cuda_entry"

enum {
    TD_GPU_UUID_SIZE = 16
};

typedef struct td_gpu_mark td_gpu_mark;

typedef struct td_gpu_properties {
    char model[256];
    uint64_t memory_bytes;
    unsigned char uuid[TD_GPU_UUID_SIZE];
} td_gpu_properties;

typedef struct td_cuda_module {
    const char *version; /* must be the daemon's */

    td_status (*count)(int *count, td_error *err);
    /* It takes nothing from the device until the first real work. */
    td_status (*open)(int index, td_gpu **gpu, td_gpu_properties *properties, td_error *err);
    void (*close)(td_gpu *gpu);

    td_status (*allocate)(td_gpu *gpu, uint64_t bytes, void **data, td_error *err);
    void (*release)(td_gpu *gpu, void *data);
    void (*trim)(td_gpu *gpu); /* gives released memory back to the driver */

    /* Both are done with the host's memory when they return. */
    td_status (*upload)(td_gpu *gpu, void *to, const void *from, uint64_t bytes, td_error *err);
    td_status (*download)(td_gpu *gpu, void *to, const void *from, uint64_t bytes, td_error *err);

    /* Queues one of the kernels in ops/cuda/jobs.h. */
    td_status (*launch)(td_gpu *gpu, int kernel, const void *job, td_error *err);

    /* `since` waits for the work so far, and gives the nanoseconds that the stream took from the
     * mark to there. A failure gives NULL and 0. */
    td_gpu_mark *(*mark)(td_gpu *gpu);
    int64_t (*since)(td_gpu *gpu, td_gpu_mark *mark);
    void (*forget)(td_gpu_mark *mark);

    const td_nccl_module *(*nccl)(void);
} td_cuda_module;
