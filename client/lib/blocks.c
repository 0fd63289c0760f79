/* Allocates memory for tensor bytes, and reuses the last large block. */
#include "client/lib/blocks.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "common/memory.h"

enum {
    TENSOR_ALIGNMENT = 64,
    HUGE_PAGE_BYTES = 2 << 20,
};

td_status td_block_allocate(uint64_t size, void **data, td_error *err)
{
    /* Page faults cost more than decrypting does, unless the pages are huge. */
    bool huge = size >= UINT64_C(2) * HUGE_PAGE_BYTES;
    if (size > PTRDIFF_MAX ||
        posix_memalign(data, huge ? HUGE_PAGE_BYTES : TENSOR_ALIGNMENT, TD_MAX(size, 1)) != 0)
        return td_fail(err, TD_LIMIT, "the client has no memory for a tensor of %" PRIu64 " bytes",
                       size);
    if (huge)
        madvise(*data, size, MADV_HUGEPAGE);
    return TD_OK;
}

td_status td_spare_take(td_spare *spare, uint64_t size, void **data, td_error *err)
{
    if (size < TD_SPARE_LEAST)
        return td_block_allocate(size, data, err);
    pthread_mutex_lock(&spare->mutex);
    void *block = TD_TAKE(spare->data);
    bool fits = block && spare->size == size;
    pthread_mutex_unlock(&spare->mutex);
    if (fits) {
        *data = block;
        return TD_OK;
    }
    free(block);
    return td_block_allocate(size, data, err);
}

void td_spare_give(td_spare *spare, void *data, uint64_t size)
{
    if (data && td_spare_suits(size)) {
        /* The kernel may take the pages back when it is short of memory. The last, partial one can
         * hold malloc's own records. */
        madvise(data, size / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_FREE);
        pthread_mutex_lock(&spare->mutex);
        if (!spare->closed) {
            void *older = spare->data;
            spare->data = data;
            spare->size = size;
            data = older;
        }
        pthread_mutex_unlock(&spare->mutex);
    }
    free(data);
}

void td_spare_close(td_spare *spare)
{
    pthread_mutex_lock(&spare->mutex);
    spare->closed = true;
    void *block = TD_TAKE(spare->data);
    pthread_mutex_unlock(&spare->mutex);
    free(block);
}
