/* A worker's NCCL: the library, the thread that calls it, and the communicators. Loop thread only.
 *
 * NCCL's calls wait for other workers, so they take no executor. Nor could one be counted on for an
 * abort, since any of them may be waiting for the device. */
#pragma once

#include "daemon/store/store.h"
#include "daemon/tensor/executors.h"
#include "daemon/tensor/gpu.h"

enum {
    TD_MAX_COMMUNICATORS = 8 /* each holds device memory */
};

typedef struct td_nccl_slot {
    uint64_t key; /* a hash of the members and their GPUs */
    uint64_t used;
    unsigned char id[TD_NCCL_ID_SIZE];
    td_communicator *communicator; /* NULL if the slot is free */
} td_nccl_slot;

typedef struct td_nccl {
    const td_nccl_module *module;
    td_nccl_library *library;
    td_executors *thread;
    unsigned char *gpus; /* their UUIDs */
    size_t gpus_size;
    void (*warn)(void *owner, const char *text);
    void *owner;
    unsigned warned;

    /* One collective at a time has the ticket, and only that one touches the slots. */
    bool busy;
    td_queue waiting;
    uint64_t uses;
    td_nccl_slot slots[TD_MAX_COMMUNICATORS];
} td_nccl;

/* It leaves NULL for a worker without GPUs. */
td_status td_nccl_new(td_runtime *runtime, const char *path, void (*warn)(void *, const char *),
                      void *owner, td_nccl **nccl, td_error *err);
void td_nccl_free(td_nccl *nccl); /* accepts NULL */

/* The slot with that key; or else a free one, or the one that has been unused for longest. */
td_nccl_slot *td_nccl_find(td_nccl *nccl, uint64_t key);
void td_nccl_vacate(td_nccl *nccl, td_nccl_slot *slot);
