/* What writing and reading a checkpoint share: its label, and strided tensors in chunks. */
#include "daemon/server/state/file.h"

#include <string.h>

void td_save_label_clear(td_save_label *label)
{
    free(label->workers);
    *label = (td_save_label){0};
}

static inline void copy_run(char *to, int64_t to_step, const char *from, int64_t from_step,
                            int64_t count, size_t width)
{
    /* With a constant size, each copy is one instruction. */
    for (int64_t i = 0; i < count; i++, to += to_step, from += from_step) {
        if (width == 4)
            memcpy(to, from, 4);
        else if (width == 2)
            memcpy(to, from, 2);
        else
            memcpy(to, from, width);
    }
}

static void copy_rows(const td_tensor *tensor, uint64_t offset, size_t size, char *chunk,
                      bool inward)
{
    int64_t width = (int64_t)td_dtype_size(tensor->dtype);
    int last = tensor->rank - 1;
    int64_t step = tensor->strides[last] * width, end = (int64_t)(offset + size) / width;
    for (int64_t first = (int64_t)offset / width; first < end;) {
        char *at = tensor->data;
        int64_t rest = first;
        for (int i = last; i >= 0; rest /= tensor->shape[i--])
            at += rest % tensor->shape[i] * tensor->strides[i] * width;
        int64_t run = TD_MIN(end - first, tensor->shape[last] - first % tensor->shape[last]);
        if (inward)
            copy_run(at, step, chunk, width, run, (size_t)width);
        else
            copy_run(chunk, width, at, step, run, (size_t)width);
        chunk += run * width;
        first += run;
    }
}

void td_save_gather(const td_tensor *tensor, uint64_t offset, size_t size, char *chunk)
{
    copy_rows(tensor, offset, size, chunk, false);
}

void td_save_scatter(td_tensor *tensor, uint64_t offset, size_t size, const char *chunk)
{
    copy_rows(tensor, offset, size, (char *)chunk, true);
}

td_status td_save_slice(const td_tensor *tensor, uint64_t offset, td_tensor **slice, td_error *err)
{
    int64_t width = (int64_t)td_dtype_size(tensor->dtype), row = width, shape[TD_MAX_RANK];
    int cut = tensor->rank - 1;
    while (cut > 0 && row * tensor->shape[cut] <= TD_SAVE_CHUNK)
        row *= tensor->shape[cut--];
    int64_t rows = (int64_t)offset / row, start = 0;
    memcpy(shape, tensor->shape, sizeof shape);
    shape[cut] = TD_MIN(TD_SAVE_CHUNK / row, shape[cut] - rows % shape[cut]);
    for (int i = cut; i >= 0; rows /= tensor->shape[i--])
        start += rows % tensor->shape[i] * tensor->strides[i];
    return td_tensor_view(tensor, (size_t)(tensor->rank - cut), shape + cut, tensor->strides + cut,
                          start, slice, err);
}
