/* The counted memory behind tensors. Private to this folder. */
#pragma once

#include "daemon/tensor/blocks.h"
#include "daemon/tensor/tensor.h"

struct td_storage {
    atomic_size_t references;
    td_runtime *runtime;
    uint64_t bytes;
    void *data;     /* aligned to 64 bytes */
    td_block block; /* for large data; small data follows this header */
};

td_status td_storage_new(td_runtime *runtime, uint64_t bytes, td_storage **storage, td_error *err);
void td_storage_unref(td_storage *storage);

uint64_t td_runtime_max_tensor_bytes(const td_runtime *runtime);
