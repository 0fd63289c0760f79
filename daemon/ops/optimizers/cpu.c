/* The fused update on the host: one pass over the parameter, its gradient and its moments. */
#include <float.h>

#include "daemon/ops/cpu/cache.h"
#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/simd.h"
#include "daemon/ops/optimizers/rules.h"
#include "daemon/ops/rules.h"

enum {
    BLOCK = 1024,
    PIECE = 32 * BLOCK,
    PREFETCH_BYTES = 1024,
};

/* Contiguous elements, all in the dtype that the formulas compute in. */
typedef struct block {
    int64_t count;
    const void *parameter, *gradient;
    void *moments[TD_MAX_MOMENTS], *result;
    bool bypasses_cache;
} block;

/* A square root and a division take so long that the processor by itself gets too few vectors ahead
 * to keep memory busy, and its prefetcher stops at each page. The address need not be valid. */
static inline __attribute__((always_inline)) void prefetch_after(const void *position)
{
    __builtin_prefetch((const char *)position + PREFETCH_BYTES);
}

#define TD_TEMPLATE "daemon/ops/optimizers/cpu.inc"
#include "daemon/ops/cpu/stamp.h"

typedef struct job {
    const td_update_work *work;
    td_stream parameter, gradient;
    bool bypasses_cache;
} job;

static void *element(const td_tensor *tensor, int64_t position)
{
    return tensor ? (char *)tensor->data + (size_t)position * td_dtype_size(tensor->dtype) : NULL;
}

/* Gives the parameter's value to each master weight that does not round to it. */
static void follow_parameter(float *master, const float *parameter, int64_t count, td_dtype stored)
{
    _Alignas(64) uint16_t narrow[BLOCK];
    _Alignas(64) float rounded[BLOCK];
    td_convert(count, narrow, stored, 1, master, TD_FLOAT32, 1);
    td_convert(count, rounded, TD_FLOAT32, 1, narrow, stored, 1);
    for (int64_t i = 0; i < count; i++) {
        float kept = master[i], given = parameter[i];
        master[i] = rounded[i] == given ? kept : given;
    }
}

static void update_piece(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const job *j = context;
    const td_update_work *work = j->work;
    td_dtype stored = work->result->dtype, dtype = td_compute_dtype(stored);
    _Alignas(64) double parameter[BLOCK], gradient[BLOCK];
    _Alignas(64) float unrounded[BLOCK];

    for (int64_t at = begin; at < end; at += BLOCK) {
        block b = {.count = TD_MIN(BLOCK, end - at), .bypasses_cache = j->bypasses_cache};
        b.parameter = td_stream_read(&j->parameter, at, b.count, dtype, parameter);
        b.gradient = td_stream_read(&j->gradient, at, b.count, dtype, gradient);
        b.result = stored == dtype ? element(work->result, at) : unrounded;
        if (work->master) {
            b.result = element(work->master, at);
            follow_parameter(b.result, b.parameter, b.count, stored);
            b.parameter = b.result;
        }
        for (size_t i = 0; i < TD_MAX_MOMENTS; i++)
            b.moments[i] = element(work->moments[i], at);
        (dtype == TD_FLOAT64 ? update_block_f64 : update_block_f32)(work, &b);
        if (stored != dtype)
            td_convert(b.count, element(work->result, at), stored, 1, b.result, dtype, 1);
    }
    if (j->bypasses_cache)
        td_end_bypass();
}

void TD_SIMD(td_cpu_update)(td_runtime *runtime, const td_update_work *work)
{
    const td_tensor *result = work->result;
    if (result->count == 0)
        return;
    uint64_t tensors = 3;
    for (size_t i = 0; i < TD_MAX_MOMENTS; i++)
        tensors += work->moments[i] != NULL;
    job j = {work, .bypasses_cache = result->dtype == td_compute_dtype(result->dtype) &&
                                     td_outgrows_cache(tensors * td_tensor_bytes(result))};
    td_stream_open(&j.parameter, work->parameter, result->rank, result->shape);
    td_stream_open(&j.gradient, work->gradient, result->rank, result->shape);
    td_parallel_for(runtime, result->count, PIECE, update_piece, &j);
}
