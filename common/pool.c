#include "common/pool.h"

#include <stdalign.h>
#include <string.h>

#include "common/memory.h"

enum {
    BLOCK_BYTES = 960,
};

struct td_pool_block {
    struct td_pool_block *next;
    max_align_t bytes[];
};

void td_pool_clear(td_pool *pool)
{
    while (pool->blocks) {
        struct td_pool_block *block = pool->blocks;
        pool->blocks = block->next;
        free(block);
    }
    *pool = (td_pool){0};
}

static void *add_block(td_pool *pool, size_t size)
{
    struct td_pool_block *block = td_allocate(1, sizeof *block + size);
    block->next = pool->blocks;
    pool->blocks = block;
    pool->block_bytes += size;
    return block->bytes;
}

void *td_pool_allocate(td_pool *pool, size_t size)
{
    size = (TD_MAX(size, 1) + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (size > pool->room) {
        if (size > BLOCK_BYTES / 2)
            return add_block(pool, size);
        pool->next = add_block(pool, BLOCK_BYTES);
        pool->room = BLOCK_BYTES;
    }
    void *memory = pool->next;
    pool->next += size;
    pool->room -= size;
    return memset(memory, 0, size);
}

void *td_pool_copy(td_pool *pool, const void *bytes, size_t size)
{
    void *copy = td_pool_allocate(pool, size);
    return size ? memcpy(copy, bytes, size) : copy;
}

char *td_pool_text(td_pool *pool, const char *text)
{
    return text && *text ? td_pool_copy(pool, text, strlen(text) + 1) : (char *)"";
}
