#include "daemon/server/state/sharing.h"

static uintptr_t start_of(const td_tensor *tensor)
{
    return (uintptr_t)tensor->data;
}

/* The address after its last element. */
static uintptr_t end_of(const td_tensor *tensor)
{
    int64_t span = 1;
    for (int i = 0; i < tensor->rank; i++)
        span += (tensor->shape[i] - 1) * tensor->strides[i];
    return start_of(tensor) + td_dtype_bytes(tensor->dtype, (uint64_t)span);
}

/* By storage and address, and then in an order that is the same in every run. */
static int compare_places(const void *left, const void *right)
{
    const td_alias *a = *(td_alias *const *)left, *b = *(td_alias *const *)right;
    if (a->tensor->storage != b->tensor->storage)
        return (uintptr_t)a->tensor->storage < (uintptr_t)b->tensor->storage ? -1 : 1;
    if (a->tensor->data != b->tensor->data)
        return start_of(a->tensor) < start_of(b->tensor) ? -1 : 1;
    if (a->is_named != b->is_named)
        return a->is_named ? -1 : 1;
    return a < b ? -1 : 1;
}

/* The tensors overlap, and lie in `bytes` from the first one's start. One that is all of those is
 * stored as it would be alone. */
static td_status alias(td_alias *const *views, size_t count, uint64_t bytes, td_error *err)
{
    const td_tensor *first = views[0]->tensor;
    /* A quantized tensor has no views but of all of it, so its offsets are 0 in any unit. */
    size_t width = td_traits(first->dtype)->block_bytes;
    td_alias *whole = NULL;
    for (size_t i = 0; i < count && !whole; i++) {
        if (td_tensor_bytes(views[i]->tensor) == bytes && td_tensor_is_contiguous(views[i]->tensor))
            whole = views[i];
    }
    for (size_t i = 0; i < count; i++) {
        views[i]->keeper = whole ? whole : views[0];
        views[i]->offset = (int64_t)((start_of(views[i]->tensor) - start_of(first)) / width);
    }
    if (whole) {
        whole->block = td_tensor_ref(whole->tensor);
        return TD_OK;
    }
    return td_tensor_view(first, 1, (int64_t[]){(int64_t)(bytes / width)}, NULL, 0,
                          &views[0]->block, err);
}

td_status td_aliases_find(td_alias *aliases, size_t count, td_error *err)
{
    TD_AUTO_FREE td_alias **sorted = TD_NEW_ARRAY(td_alias *, count + 1);
    size_t filled = 0;
    for (size_t i = 0; i < count; i++) {
        if (aliases[i].tensor->count)
            sorted[filled++] = &aliases[i];
    }
    qsort((void *)sorted, filled, sizeof(void *), compare_places);
    for (size_t first = 0, next = 0; first < filled; first = next) {
        const td_tensor *lowest = sorted[first]->tensor;
        uintptr_t end = end_of(lowest);
        uint64_t copies = 0;
        for (; next < filled && sorted[next]->tensor->storage == lowest->storage &&
               start_of(sorted[next]->tensor) < end;
             next++) {
            end = TD_MAX(end, end_of(sorted[next]->tensor));
            if (__builtin_add_overflow(copies, td_tensor_bytes(sorted[next]->tensor), &copies))
                copies = UINT64_MAX;
        }
        if (copies > end - start_of(lowest))
            TD_TRY(alias(sorted + first, next - first, end - start_of(lowest), err));
    }
    return TD_OK;
}
