/* The CPU kernel of every pointwise op. Operands are brought, a block at a time, into contiguous
 * runs of the compute dtype, so that a formula needs one loop whatever their dtypes and strides. */
#include <string.h>

#include "daemon/ops/cpu/cache.h"
#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/loops.h"

typedef struct plan {
    td_loop *loop;
    td_dtype compute;
    size_t count;
    td_stream operands[TD_MAX_OPERANDS];
    td_tensor *result;
    bool checks_divisor, bypasses_cache;
    atomic_bool divides_by_zero;
} plan;

static bool is_constant(const td_stream *stream)
{
    return stream->rank == 1 && stream->strides[0] == 0;
}

static bool has_zero(const int64_t *values, int64_t count)
{
    bool found = false;
    for (int64_t i = 0; i < count; i++)
        found |= values[i] == 0;
    return found;
}

/* `count` is a multiple of TD_LOOP_STEP, or less than it. Such a tail is padded and goes through
 * the same vector code, so that no value depends on its position. */
static void run_block(plan *p, int64_t start, int64_t count, td_block_buffer *buffers)
{
    size_t size = td_dtype_size(p->compute);
    bool tail = count < TD_LOOP_STEP;
    const void *operands[TD_MAX_OPERANDS];
    for (size_t i = 0; i < p->count; i++) {
        char *buffer = buffers[i].bytes;
        operands[i] = buffer;
        if (is_constant(&p->operands[i]))
            continue;
        if (tail)
            memset(buffer, 0, TD_LOOP_STEP * sizeof(int64_t));
        const void *read = td_stream_read(&p->operands[i], start, count, p->compute, buffer);
        if (!tail)
            operands[i] = read;
        else if (read != buffer)
            memcpy(buffer, read, (size_t)count * size);
    }
    if (p->checks_divisor && p->count > 1 && has_zero(operands[1], count))
        atomic_store(&p->divides_by_zero, true);

    td_dtype dtype = p->result->dtype;
    char *target = (char *)p->result->data + (size_t)start * td_dtype_size(dtype);
    char *out = tail || dtype != p->compute ? buffers[TD_MAX_OPERANDS].bytes : target;
    p->loop(tail ? TD_LOOP_STEP : count, out, operands, p->bypasses_cache && out == target);
    if (out != target)
        td_convert(count, target, dtype, 1, out, p->compute, 1);
}

static void run_piece(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    plan *p = context;
    td_block_buffer buffers[TD_MAX_OPERANDS + 1];
    int64_t block = p->compute == TD_FLOAT32 ? TD_BLOCK_BYTES / 4 : TD_BLOCK_BYTES / 8;
    for (size_t i = 0; i < p->count; i++)
        if (is_constant(&p->operands[i]))
            td_convert(TD_MIN(block, TD_MAX(end - begin, TD_LOOP_STEP)), buffers[i].bytes,
                       p->compute, 1, p->operands[i].data, p->operands[i].dtype, 0);
    while (begin < end) {
        int64_t count = TD_MIN(block, end - begin);
        if (count > TD_LOOP_STEP)
            count -= count % TD_LOOP_STEP;
        run_block(p, begin, count, buffers);
        begin += count;
    }
    if (p->bypasses_cache)
        td_end_bypass();
}

static void open_operand(td_scope *s, td_stream *stream, const td_arg *arg, const td_tensor *result)
{
    if (arg->kind == TD_ARG_TENSOR) {
        td_tensor *tensor =
            td_is_large_transpose(arg->tensor) ? td_contiguous(s, arg->tensor) : arg->tensor;
        td_stream_open(stream, td_failed(s) ? arg->tensor : tensor, result->rank, result->shape);
        return;
    }
    bool real = arg->kind == TD_ARG_FLOAT;
    stream->data = real ? (const char *)&arg->real : (const char *)&arg->integer;
    stream->dtype = real ? TD_FLOAT64 : TD_INT64;
    stream->rank = 1;
    stream->strides[0] = 0;
}

void td_cpu_pointwise(td_scope *s, td_application *app)
{
    const td_pointwise *how = app->op->data;
    plan p; /* not zeroed: the streams are large */
    p.result = app->results[0];
    p.compute =
        td_compute_dtype(how->traits & TD_GIVES_BOOL ? td_pointwise_dtype(app) : p.result->dtype);
    const td_loops *loops = td_loops_for(td_isa_best(), p.compute);
    td_formula formula = how->formula;
    /* The commonest op of all has one operand less to read. */
    if (formula == TD_FORMULA_add && app->args[2].kind == TD_ARG_INT && app->args[2].integer == 1)
        formula = TD_FORMULA_plus;
    p.loop = loops->formulas[formula].apply;
    p.count = loops->formulas[formula].operands;
    if (!p.loop || p.count > app->arg_count) {
        td_scope_fail(s, TD_FAILED, "%s has no formula for %zu operands of %s", app->op->name,
                      app->arg_count, td_dtype_name(p.compute));
        return;
    }
    uint64_t bytes = td_tensor_bytes(p.result);
    for (size_t i = 0; i < p.count; i++) {
        open_operand(s, &p.operands[i], &app->args[i], p.result);
        bytes += app->args[i].kind == TD_ARG_TENSOR ? td_tensor_bytes(app->args[i].tensor) : 0;
    }
    p.bypasses_cache = td_outgrows_cache(bytes);
    if (td_failed(s))
        return;
    p.checks_divisor = (how->traits & TD_DIVIDES) && p.compute == TD_INT64;
    atomic_init(&p.divides_by_zero, false);
    td_parallel_for(s->runtime, p.result->count, td_grain(2), run_piece, &p);
    if (atomic_load(&p.divides_by_zero))
        td_scope_fail(s, TD_INVALID, "integer division by zero");
}
