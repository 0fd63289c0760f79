/* The CUDA module's interface to NCCL. Both C and C++ include this. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/dtype.h"
#include "common/error.h"

enum {
    TD_NCCL_ID_SIZE = 128
};

typedef struct td_gpu td_gpu;
typedef struct td_nccl_library td_nccl_library;
typedef struct td_communicator td_communicator;

/* Those from TD_NCCL_REDUCE on count elements, and the others bytes. */
typedef enum td_nccl_verb {
    TD_NCCL_SEND,
    TD_NCCL_RECEIVE,
    TD_NCCL_BROADCAST,
    TD_NCCL_ALL_GATHER,
    TD_NCCL_REDUCE,
    TD_NCCL_ALL_REDUCE,
    TD_NCCL_REDUCE_SCATTER,
} td_nccl_verb;

/* NCCL's own numbers. */
typedef enum td_nccl_reduction {
    TD_NCCL_SUM,
    TD_NCCL_PRODUCT,
    TD_NCCL_MAX,
    TD_NCCL_MIN,
} td_nccl_reduction;

typedef struct td_nccl_call {
    td_nccl_verb verb;
    const void *from;
    void *to;
    uint64_t count; /* in an all_gather or a reduce_scatter, of one rank's share */
    int rank;       /* the peer, or the root */
} td_nccl_call;

/* Calls that start together. */
typedef struct td_nccl_job {
    unsigned char id[TD_NCCL_ID_SIZE]; /* with the next two, to form a communicator */
    int rank, size;
    td_dtype dtype; /* of a reduction: neither int16 nor bool */
    td_nccl_reduction reduction;
    td_nccl_call *calls;
    size_t count;
    bool (*is_cancelled)(const struct td_nccl_job *job);
} td_nccl_job;

typedef struct td_nccl_module {
    td_status (*load)(const char *path, td_nccl_library **library, td_error *err);
    /* It waits a moment for the communicators that were dropped. */
    void (*unload)(td_nccl_library *library);

    /* These two wait, and only one thread may call them. */
    td_status (*make_id)(td_nccl_library *library, td_gpu *gpu, unsigned char *id, td_error *err);
    /* Forms `*communicator` if it is NULL. The calls follow the work that the device has so far,
     * and later work does not wait for them. On return the device is done with their memory. A
     * failure may drop the communicator, and then leaves NULL. */
    td_status (*run)(td_nccl_library *library, td_gpu *gpu, td_communicator **communicator,
                     const td_nccl_job *job, td_error *err);

    /* It does not wait, so the event loop may call it. */
    void (*drop)(td_communicator *communicator);
} td_nccl_module;
