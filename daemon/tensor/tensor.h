/* Strided tensors: immutable, reference-counted views of shared storage. Any thread. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/dtype.h"
#include "common/memory.h"
#include "daemon/tensor/runtime.h"

typedef enum td_device_type {
    TD_CPU,
    TD_CUDA,
    TD_DEVICE_TYPE_END,
} td_device_type;

typedef struct td_device {
    td_device_type type;
    int index;
} td_device;

#define TD_HOST ((td_device){TD_CPU, 0})

/* Reads "cpu", "cuda" or "cuda:N". A device that this worker lacks is TD_UNSUPPORTED. */
td_status td_device_find(td_runtime *runtime, const char *name, td_device *device, td_error *err);

typedef struct td_device_words {
    char text[24];
} td_device_words;
td_device_words td_device_text(td_device device);

static inline bool td_device_equal(td_device a, td_device b)
{
    return a.type == b.type && a.index == b.index;
}

typedef struct td_storage td_storage;

/* What a tensor stands for within a call. Outside one, every tensor is plain. */
typedef enum td_tensor_role {
    TD_ROLE_PLAIN,
    TD_ROLE_NUMBER,  /* a bare number: 0-d, on the host, and weakest in dtype promotion */
    TD_ROLE_LITERAL, /* nested lists that have yet to get their dtype */
} td_tensor_role;

typedef struct td_tensor {
    atomic_size_t references;
    td_storage *storage;
    void *data; /* the first element */
    td_dtype dtype;
    td_device device;
    int rank;
    int64_t count; /* of elements */
    int64_t shape[TD_MAX_RANK];
    int64_t strides[TD_MAX_RANK]; /* in elements, never negative */

    /* For the op framework, which sets them before the tensor is shared. */
    td_tensor_role role;
    uint32_t slot; /* on the tape whose serial number is `tape` */
    uint64_t tape;
} td_tensor;

/* A contiguous tensor with aligned, uninitialised storage, which its maker fills before sharing
 * it. Checks the shape and the memory limits, so the shape may come from outside. */
td_status td_tensor_new(td_runtime *runtime, td_dtype dtype, size_t rank, const int64_t *shape,
                        td_device device, td_tensor **tensor, td_error *err);

/* td_tensor_new() in two halves. Only the second may wait for a device, so the event loop can do
 * the first. A device's tensor has no `data` before it is placed; placing again does nothing. */
td_status td_tensor_reserve(td_runtime *runtime, td_dtype dtype, size_t rank, const int64_t *shape,
                            td_device device, td_tensor **tensor, td_error *err);
td_status td_tensor_place(td_tensor *tensor, td_error *err);

/* Zeros, as a view of one element. It never waits, but a device must have held a tensor before. */
td_status td_tensor_zeros(td_runtime *runtime, td_dtype dtype, size_t rank, const int64_t *shape,
                          td_device device, td_tensor **tensor, td_error *err);

/* Another view of `base`'s storage, starting `offset` elements after its first. NULL `strides`
 * mean row-major. It checks the shape, but trusts that the view stays within the storage. */
td_status td_tensor_view(const td_tensor *base, size_t rank, const int64_t *shape,
                         const int64_t *strides, int64_t offset, td_tensor **view, td_error *err);

/* A plain tensor of its own with the same elements. */
td_tensor *td_tensor_alias(const td_tensor *tensor);

/* The shape, dtype and device alone, without storage. */
td_tensor *td_tensor_meta(const td_tensor *tensor);

/* Both accept NULL. */
td_tensor *td_tensor_ref(td_tensor *tensor);
void td_tensor_unref(td_tensor *tensor);

TD_DEFINE_CLEANUP(td_tensor_cleanup, td_tensor *, td_tensor_unref)
#define TD_AUTO_TENSOR TD_CLEANUP(td_tensor_cleanup)

bool td_tensor_is_contiguous(const td_tensor *tensor);
bool td_tensor_same_shape(const td_tensor *a, const td_tensor *b);

/* Work on a tensor that is not is never small: even queuing it may wait for the device. */
static inline bool td_on_host(const td_tensor *tensor)
{
    return tensor->device.type == TD_CPU;
}

/* Its shape as text, for the arguments of a message. */
#define TD_SHAPE(tensor) (td_shape_text((size_t)(tensor)->rank, (tensor)->shape).text)

/* The size of its elements, which a view's storage need not have. */
static inline uint64_t td_tensor_bytes(const td_tensor *tensor)
{
    return td_dtype_bytes(tensor->dtype, (uint64_t)tensor->count);
}
