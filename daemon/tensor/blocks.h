/* Large blocks of memory, mapped from the system. Fresh pages are slow to touch, so a bounded cache
 * keeps the blocks that were freed last. It joins neighbours and cuts blocks to size, so that the
 * memory of one size of tensor serves the next. Any thread. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TD_CACHED_BLOCKS = 1024
};

typedef struct td_block {
    void *start;
    size_t size;
    bool is_fresh; /* from the system, not from the cache */
} td_block;

typedef struct td_blocks {
    pthread_mutex_t lock;
    td_block cached[TD_CACHED_BLOCKS]; /* oldest first */
    size_t count;
    uint64_t bytes;
} td_blocks;

void td_blocks_init(td_blocks *blocks);
void td_blocks_destroy(td_blocks *blocks);

/* A block of at least `size` bytes, or one that starts at NULL. If it has to be mapped, the cache
 * first shrinks to `room` bytes. */
td_block td_blocks_get(td_blocks *blocks, size_t size, uint64_t room);

/* Gives a block back, leaving at most `room` bytes cached. Returns whether the cache was empty. */
bool td_blocks_put(td_blocks *blocks, td_block block, uint64_t room);

/* Unmaps the oldest blocks until at most `room` bytes are cached. */
void td_blocks_trim(td_blocks *blocks, uint64_t room);

uint64_t td_blocks_bytes(td_blocks *blocks);
