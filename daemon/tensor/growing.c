#include "daemon/tensor/growing.h"

#include <string.h>

#include "daemon/tensor/storage.h"

enum {
    SPARE_PART = 16,              /* spare rows are from one to two such parts of the used ones */
    LEAST_SPARE_BYTES = 16 << 10, /* or, in a short tensor, this much */
    LEAST_SPARE_ROWS = 64,        /* unless that is more than this */
    LONGER_BY = 8,                /* how much longer than an addition a tensor must be */
    PHASES = 64,
};

/* Fills in the strides that `past` would have with so many rows, and gives its elements then. */
static int64_t lay_out(const td_tensor *past, int dim, int64_t rows, int64_t *strides)
{
    int64_t count = 1;
    for (int d = past->rank; d-- > 0;) {
        strides[d] = count;
        if (__builtin_mul_overflow(count, d == dim ? rows : past->shape[d], &count))
            return -1;
    }
    return count;
}

/* Where `past` ends among its storage's rows, or -1 if it is no range of whole rows. */
static int64_t last_row(const td_tensor *past, int dim, int64_t *strides)
{
    const td_growth *growth = &past->storage->growth;
    int64_t width = (int64_t)td_dtype_size(past->dtype);
    if (!growth->step || !past->count ||
        lay_out(past, dim, growth->capacity, strides) != (int64_t)past->storage->bytes / width ||
        strides[dim] * width != growth->step)
        return -1;
    for (int d = 0; d < past->rank; d++) {
        if (past->shape[d] > 1 && past->strides[d] != strides[d])
            return -1;
    }
    int64_t offset = (char *)past->data - (char *)past->storage->data;
    return offset % growth->step ? -1 : offset / growth->step + past->shape[dim];
}

static td_status view_rows(const td_tensor *base, int dim, int64_t first, int64_t count,
                           const int64_t *strides, td_tensor **view, td_error *err)
{
    int64_t shape[TD_MAX_RANK];
    memcpy(shape, base->shape, sizeof shape);
    shape[dim] = count;
    return td_tensor_view(base, (size_t)base->rank, shape, strides, first * strides[dim], view,
                          err);
}

td_tensor *td_tensor_extend(const td_tensor *past, int dim, int64_t added)
{
    td_growth *growth = &past->storage->growth;
    if (!added)
        return growth->repeated ? td_tensor_alias(past) : NULL;
    int64_t strides[TD_MAX_RANK];
    int_fast64_t end = last_row(past, dim, strides);
    td_tensor *longer = NULL;
    td_error ignored;
    if (end >= 0 && added <= growth->capacity - end &&
        atomic_compare_exchange_strong(&growth->used, &end, end + added))
        view_rows(past, dim, 0, past->shape[dim] + added, strides, &longer, &ignored);
    return longer;
}

void td_tensor_extension_filled(const td_tensor *longer)
{
    td_growth *growth = &longer->storage->growth;
    atomic_store(&growth->filled, atomic_load(&growth->used));
}

const char *td_tensor_stable_bytes(const td_tensor *tensor, uint64_t offset, size_t size,
                                   char *buffer)
{
    td_growth *growth = &tensor->storage->growth;
    const char *from = (const char *)tensor->data + offset;
    size_t period = (size_t)(growth->capacity * growth->step);
    size_t filled = (size_t)(atomic_load(&growth->filled) * growth->step);
    if (filled == period)
        return from;
    memset(buffer, 0, size);
    size_t at = (size_t)(from - (const char *)tensor->storage->data) % period;
    for (size_t done = 0; done < size; done += period - at, at = 0) {
        if (at < filled)
            memcpy(buffer + done, from + done, TD_MIN(filled - at, size - done));
    }
    return buffer;
}

static bool grows_again(const td_tensor *past, int dim, int64_t added)
{
    const td_growth *growth = &past->storage->growth;
    if (growth->repeated && !past->storage->bytes)
        return true;
    return last_row(past, dim, (int64_t[TD_MAX_RANK]){0}) >= 0 &&
           (growth->repeated || added <= past->shape[dim] / LONGER_BY);
}

static int64_t spare_rows(const td_tensor *past, int dim, int64_t rows)
{
    int64_t row = lay_out(past, dim, 1, (int64_t[TD_MAX_RANK]){0});
    if (row <= 0 || rows > INT32_MAX)
        return 0;
    int64_t least = LEAST_SPARE_BYTES / (int64_t)td_dtype_size(past->dtype) / row;
    int64_t part = TD_MAX(rows / SPARE_PART, TD_MIN(least, LEAST_SPARE_ROWS));
    return part + part * past->storage->growth.phase / PHASES;
}

static td_status new_rows(const td_tensor *past, int dim, int64_t rows, td_tensor **tensor,
                          td_error *err)
{
    int64_t shape[TD_MAX_RANK];
    memcpy(shape, past->shape, sizeof shape);
    shape[dim] = rows;
    return td_tensor_new(past->storage->runtime, past->dtype, (size_t)past->rank, shape,
                         past->device, tensor, err);
}

td_status td_tensor_new_longer(const td_tensor *past, int dim, int64_t added, td_tensor **tensor,
                               td_tensor **spare, td_error *err)
{
    int64_t rows = past->shape[dim] + added;
    bool repeated = grows_again(past, dim, added);
    int64_t more = repeated ? spare_rows(past, dim, rows) : 0;
    TD_AUTO_TENSOR td_tensor *whole = NULL;
    /* Spare rows must not be what takes a tensor over a limit. */
    if (!more || new_rows(past, dim, rows + more, &whole, err) != TD_OK)
        TD_TRY(new_rows(past, dim, rows, &whole, err));
    td_growth *growth = &whole->storage->growth;
    growth->step = whole->count ? whole->strides[dim] * (int64_t)td_dtype_size(whole->dtype) : 0;
    growth->capacity = whole->shape[dim];
    growth->repeated = repeated;
    growth->phase = past->storage->growth.phase;
    atomic_init(&growth->used, rows);
    atomic_init(&growth->filled, rows);
    *spare = NULL;
    if (growth->capacity == rows) {
        *tensor = TD_TAKE(whole);
        return TD_OK;
    }
    TD_AUTO_TENSOR td_tensor *used = NULL;
    TD_TRY(view_rows(whole, dim, 0, rows, whole->strides, &used, err));
    TD_TRY(view_rows(whole, dim, rows, more, whole->strides, spare, err));
    *tensor = TD_TAKE(used);
    return TD_OK;
}

void td_tensor_expect_growth(td_tensor *empty, size_t number)
{
    /* An odd step near the golden section spreads any run of numbers evenly. */
    empty->storage->growth.phase = (uint8_t)(number * 39 % PHASES);
    empty->storage->growth.repeated = true;
}

bool td_tensor_is_shared(const td_tensor *tensor)
{
    return atomic_load(&tensor->references) > 1 || atomic_load(&tensor->storage->references) > 1;
}
