/* Many small allocations that are freed together. A zeroed pool is empty. */
#pragma once

#include <stddef.h>

typedef struct td_pool {
    char *next;
    size_t room;
    struct td_pool_block *blocks;
    size_t block_bytes;
} td_pool;

/* Starts with memory of the caller's, aligned for any type, so that a small job never allocates. */
static inline td_pool td_pool_over(void *memory, size_t size)
{
    return (td_pool){.next = memory, .room = size};
}

/* Frees everything, and leaves the pool empty. */
void td_pool_clear(td_pool *pool);

/* Zeroed memory. Never NULL. */
void *td_pool_allocate(td_pool *pool, size_t size) __attribute__((returns_nonnull));
#define TD_POOL_ARRAY(pool, type, count) ((type *)td_pool_allocate((pool), (count) * sizeof(type)))
#define TD_POOL_NEW(pool, type) TD_POOL_ARRAY(pool, type, 1)

void *td_pool_copy(td_pool *pool, const void *bytes, size_t size) __attribute__((returns_nonnull));

/* NULL gives "". */
char *td_pool_text(td_pool *pool, const char *text) __attribute__((returns_nonnull));
