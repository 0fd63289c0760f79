/* Fills a device's tensor from bytes that arrive over time. They land in host memory, and executors
 * copy them on while more arrive. */
#pragma once

#include "daemon/tensor/tensor.h"

typedef struct td_device_upload td_device_upload;

/* `target` is from td_tensor_reserve(). None of these three waits. */
td_status td_device_upload_new(td_runtime *runtime, td_tensor *target, td_device_upload **upload,
                               td_error *err);
void *td_device_upload_bytes(const td_device_upload *upload);
/* The first `bytes` are there. */
void td_device_upload_advance(td_device_upload *upload, uint64_t bytes);

/* Copies what is left, once all bytes are there. Not for the event loop. */
td_status td_device_upload_finish(td_device_upload *upload, td_error *err);

/* Any thread, at any time. Accepts NULL. */
void td_device_upload_unref(td_device_upload *upload);
