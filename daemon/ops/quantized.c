#include "daemon/ops/quantized.h"

#include <inttypes.h>

#include "common/blocks.h"
#include "daemon/ops/compose.h"
#include "daemon/ops/cuda/kernels.h"
#include "daemon/ops/shapes/along.h"

enum {
    PIECE = 1 << 16 /* elements, between two looks at whether the job was cancelled */
};

void td_quantize_into(td_scope *s, td_tensor *target, td_tensor *source)
{
    td_dtype dtype = target->dtype;
    const td_tensor *floats = td_contiguous(s, td_move(s, source, TD_FLOAT32, TD_HOST));
    td_tensor *blocks =
        td_on_host(target) ? target : td_new(s, dtype, target->rank, target->shape, TD_HOST);
    for (int64_t done = 0; done < target->count && !td_stopped(s); done += PIECE)
        td_scope_note(s, td_quantize(dtype, TD_MIN(target->count - done, PIECE),
                                     (char *)blocks->data + td_dtype_bytes(dtype, (uint64_t)done),
                                     (const float *)floats->data + done, s->err));
    if (blocks != target && !td_failed(s))
        td_cuda_transfer(s, target, blocks);
}

td_tensor *td_dequantized(td_scope *s, td_tensor *x)
{
    td_tensor *row = td_view(s, x, 2, (int64_t[]){1, x->count}, NULL, 0);
    td_tensor *first = td_filled(s, td_int(0), TD_INT64, 1, (int64_t[]){1}, x->device);
    return td_view(s, td_do(s, "quantized_rows", row, first), x->rank, x->shape, NULL, 0);
}

/* The range counts the result's blocks, so that a long row is cut up too. */
static void widen_blocks(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_application *app = context;
    const td_tensor *weight = app->args[0].tensor;
    const int64_t *index = app->args[1].tensor->data;
    const td_dtype_traits *traits = td_traits(weight->dtype);
    int64_t width = weight->shape[1] / TD_BLOCK_ELEMENTS;
    for (int64_t at = begin, count; at < end; at += count) {
        count = TD_MIN(end - at, width - at % width);
        int64_t first = index[at / width] * width + at % width;
        traits->widen(count * TD_BLOCK_ELEMENTS,
                      (float *)app->results[0]->data + at * TD_BLOCK_ELEMENTS,
                      (const char *)weight->data + first * traits->block_bytes);
    }
}

void td_cpu_quantized_rows(td_scope *s, td_application *app)
{
    if (td_check_indices(s, app->args[1].tensor, 0, app->args[0].tensor->shape[0]))
        td_parallel_for(s->runtime, app->results[0]->count / TD_BLOCK_ELEMENTS,
                        td_grain(TD_BLOCK_ELEMENTS), widen_blocks, app);
}
