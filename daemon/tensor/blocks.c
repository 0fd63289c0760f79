#include "daemon/tensor/blocks.h"

#include <string.h>
#include <sys/mman.h>

enum {
    SMALLEST_STEP = 64 << 10,
    HUGE_PAGES_FROM = 4 << 20,
};

void td_blocks_init(td_blocks *blocks)
{
    *blocks = (td_blocks){0};
    pthread_mutex_init(&blocks->lock, NULL);
}

void td_blocks_destroy(td_blocks *blocks)
{
    td_blocks_trim(blocks, 0);
    pthread_mutex_destroy(&blocks->lock);
}

/* Sizes come in steps of at most a sixteenth, so that similar tensors share blocks. */
static size_t size_class(size_t size)
{
    size_t step = SMALLEST_STEP;
    while (step < size / 32)
        step *= 2;
    return (size + step - 1) / step * step;
}

static td_block remove_at(td_blocks *blocks, size_t index)
{
    td_block block = blocks->cached[index];
    blocks->count--;
    blocks->bytes -= block.size;
    memmove(&blocks->cached[index], &blocks->cached[index + 1],
            (blocks->count - index) * sizeof block);
    return block;
}

static void *map(size_t size)
{
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (size >= HUGE_PAGES_FROM)
        (void)madvise(start, size, MADV_HUGEPAGE);
    return start;
}

td_block td_blocks_get(td_blocks *blocks, size_t size, uint64_t room)
{
    td_block block = {NULL, size_class(size)};
    pthread_mutex_lock(&blocks->lock);
    for (size_t i = blocks->count; i-- > 0 && !block.start;)
        if (blocks->cached[i].size == block.size)
            block = remove_at(blocks, i);
    pthread_mutex_unlock(&blocks->lock);
    block.is_fresh = !block.start;
    if (block.start)
        return block;

    td_blocks_trim(blocks, room);
    block.start = map(block.size);
    if (!block.start) {
        td_blocks_trim(blocks, 0);
        block.start = map(block.size);
    }
    return block;
}

bool td_blocks_put(td_blocks *blocks, td_block block, uint64_t room)
{
    if (block.size > room) {
        munmap(block.start, block.size);
        return false;
    }
    pthread_mutex_lock(&blocks->lock);
    bool was_empty = blocks->count == 0;
    td_block evicted = blocks->count == TD_CACHED_BLOCKS ? remove_at(blocks, 0) : (td_block){0};
    blocks->cached[blocks->count++] = block;
    blocks->bytes += block.size;
    pthread_mutex_unlock(&blocks->lock);
    if (evicted.start)
        munmap(evicted.start, evicted.size);
    td_blocks_trim(blocks, room);
    return was_empty;
}

void td_blocks_trim(td_blocks *blocks, uint64_t room)
{
    for (;;) {
        pthread_mutex_lock(&blocks->lock);
        td_block evicted = blocks->bytes > room ? remove_at(blocks, 0) : (td_block){0};
        pthread_mutex_unlock(&blocks->lock);
        if (!evicted.start)
            return;
        munmap(evicted.start, evicted.size);
    }
}

uint64_t td_blocks_bytes(td_blocks *blocks)
{
    pthread_mutex_lock(&blocks->lock);
    uint64_t bytes = blocks->bytes;
    pthread_mutex_unlock(&blocks->lock);
    return bytes;
}
