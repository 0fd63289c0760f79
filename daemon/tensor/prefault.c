#include "daemon/tensor/prefault.h"

#include <pthread.h>

#include "daemon/tensor/storage.h"

enum {
    STEP = 2 << 20,
    LEAD_FACTOR = 4,
    SMALLEST = 4 * STEP,
};

struct td_prefault {
    td_work_item job;
    atomic_size_t references; /* the storage's, and the job's while it is queued or runs */
    td_runtime *runtime;
    uint64_t size;
    atomic_uint_fast64_t filled, touched;
    char *start;
    atomic_bool ended;    /* the storage is going, or has gone */
    pthread_mutex_t lock; /* held during a step */
};

static void unref(td_prefault *p)
{
    if (atomic_fetch_sub(&p->references, 1) > 1)
        return;
    pthread_mutex_destroy(&p->lock);
    free(p);
}

static uint64_t next_step(const td_prefault *p)
{
    uint64_t touched = p->touched, ahead = (p->filled / STEP + 1) * STEP;
    return TD_MIN(TD_MAX(touched, ahead), p->size);
}

/* The lead follows the bytes that came, so a claimed size commits no memory. It grows, since an
 * executor that is woken for each step takes the loop's processor. */
static bool has_work(const td_prefault *p)
{
    uint64_t offset = next_step(p);
    return offset < p->size && offset < LEAD_FACTOR * p->filled;
}

/* One step a job, so that queued jobs have their turns in between. */
static void touch(td_work_item *job)
{
    td_prefault *p = TD_CONTAINER(job, td_prefault, job);
    uint64_t offset = next_step(p), size = TD_MIN(STEP, p->size - offset);
    pthread_mutex_lock(&p->lock);
    bool touched = !p->ended && madvise(p->start + offset, size, MADV_POPULATE_WRITE) == 0;
    pthread_mutex_unlock(&p->lock);
    /* Linux before 5.14 refuses, and is not asked again. */
    p->touched = touched ? offset + size : p->size;
    if (has_work(p))
        td_runtime_submit(p->runtime, job);
    else
        unref(p);
}

static td_prefault *prefault_new(const td_storage *storage)
{
    td_prefault *p = TD_NEW(td_prefault);
    *p = (td_prefault){{touch}, 1, storage->runtime, storage->bytes, .start = storage->data};
    pthread_mutex_init(&p->lock, NULL);
    return p;
}

void td_prefault_after(const td_tensor *tensor, uint64_t bytes)
{
    td_storage *storage = tensor->storage;
    if (!storage->block.is_fresh || storage->bytes < SMALLEST)
        return;
    if (!storage->prefault)
        storage->prefault = prefault_new(storage);
    td_prefault *p = storage->prefault;
    p->filled = bytes;
    if (p->references == 1 && has_work(p)) {
        p->references++;
        td_runtime_submit(p->runtime, &p->job);
    }
}

void td_prefault_end(td_prefault *p)
{
    /* Said before the lock is had, or the executor would keep winning it for further steps. */
    p->ended = true;
    pthread_mutex_lock(&p->lock);
    pthread_mutex_unlock(&p->lock);
    unref(p);
}
