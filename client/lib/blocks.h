/* Memory for tensor bytes. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

/* malloc reuses smaller blocks by itself, and larger ones are too much to keep unasked. */
enum {
    TD_SPARE_LEAST = 32 << 20,
    TD_SPARE_MOST = 256 << 20,
};

/* The last large block that a result gave up. A fetch of the same size gets it, which spares the
 * kernel from clearing fresh pages. Any thread may use it. */
typedef struct td_spare {
    pthread_mutex_t mutex;
    void *data;
    uint64_t size;
    bool closed;
} td_spare;

#define TD_SPARE_INIT ((td_spare){.mutex = PTHREAD_MUTEX_INITIALIZER})

/* Aligned memory, for free() or td_spare_give(). */
td_status td_block_allocate(uint64_t size, void **data, td_error *err);

static inline bool td_spare_suits(uint64_t size)
{
    return size >= TD_SPARE_LEAST && size <= TD_SPARE_MOST;
}

/* As td_block_allocate(). A spare of another size is freed before a large block is made. */
td_status td_spare_take(td_spare *spare, uint64_t size, void **data, td_error *err);

/* Keeps the block or frees it. `data` may be NULL. */
void td_spare_give(td_spare *spare, void *data, uint64_t size);

/* Frees the block, and keeps no other. */
void td_spare_close(td_spare *spare);
