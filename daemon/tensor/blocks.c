#include "daemon/tensor/blocks.h"

#include <string.h>
#include <sys/mman.h>

#include "common/memory.h"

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

/* Takes so many bytes from the end of a cached block, which may be all of it. */
static td_block cut(td_blocks *blocks, size_t index, size_t size)
{
    td_block *block = &blocks->cached[index];
    if (block->size == size)
        return remove_at(blocks, index);
    block->size -= size;
    blocks->bytes -= size;
    return (td_block){(char *)block->start + block->size, size};
}

/* Cuts the bytes from the smallest block that has them, and of those from the newest. */
static void *take_cached(td_blocks *blocks, size_t size)
{
    td_block *best = NULL;
    for (td_block *block = blocks->cached; block < blocks->cached + blocks->count; block++)
        if (block->size >= size && (!best || block->size <= best->size))
            best = block;
    return best ? cut(blocks, (size_t)(best - blocks->cached), size).start : NULL;
}

/* Takes the block's neighbours out of the cache, and gives them with it as one. */
static td_block with_neighbours(td_blocks *blocks, td_block block)
{
    for (size_t i = blocks->count; i-- > 0;) {
        const td_block other = blocks->cached[i];
        if ((char *)other.start + other.size == block.start)
            block.start = other.start;
        else if ((char *)block.start + block.size != other.start)
            continue;
        block.size += remove_at(blocks, i).size;
    }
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
    block.start = take_cached(blocks, block.size);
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
    block = with_neighbours(blocks, block);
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
        td_block evicted = {0};
        if (blocks->bytes > room) {
            uint64_t steps = (blocks->bytes - room - 1) / SMALLEST_STEP + 1;
            evicted = cut(blocks, 0, TD_MIN(steps * SMALLEST_STEP, blocks->cached[0].size));
        }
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
