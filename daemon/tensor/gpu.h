/* A runtime's CUDA devices. A function that takes a device needs one that td_device_find() gave. */
#pragma once

#include "daemon/tensor/module.h"
#include "daemon/tensor/tensor.h"

/* ---- Any thread */

int td_gpu_count(const td_runtime *runtime);
const td_gpu_properties *td_gpu_describe(const td_runtime *runtime, td_device device);
uint64_t td_gpu_tensor_bytes(const td_runtime *runtime, td_device device);
uint64_t td_gpu_limit(const td_runtime *runtime, td_device device); /* of those bytes */

/* ---- These may wait for the device, and so are not for the event loop. See module.h. */

td_status td_gpu_upload(td_runtime *runtime, td_device device, void *to, const void *from,
                        uint64_t bytes, td_error *err);
td_status td_gpu_download(td_runtime *runtime, td_device device, void *to, const void *from,
                          uint64_t bytes, td_error *err);
td_status td_gpu_launch(td_runtime *runtime, td_device device, int kernel, const void *job,
                        td_error *err);

/* The module's NCCL, and its handle of a device for that. There must be a device. Any thread. */
const td_nccl_module *td_gpu_nccl(const td_runtime *runtime);
td_gpu *td_gpu_handle(const td_runtime *runtime, td_device device);

/* For a failure that no request can be told of: all later work on the device fails with it. */
void td_gpu_set_fault(td_runtime *runtime, td_device device, const td_error *cause);

/* Times the work that is queued between its start and its stop, by any thread, on the devices that
 * were in use at its start. */
typedef struct td_gpu_timer {
    td_gpu_mark *mark;
    uint64_t launches;
    int64_t nanoseconds; /* 0 where there was none */
} td_gpu_timer;

/* One for each device, to be freed; NULL without devices. Stopping waits for that work. */
td_gpu_timer *td_gpu_timers_start(td_runtime *runtime);
void td_gpu_timers_stop(td_runtime *runtime, td_gpu_timer *timers);
