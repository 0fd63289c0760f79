/* CPU reductions (folds), which work in rounds. A round joins short segments into partial results,
 * and the next one joins those. So rounding errors grow with the logarithm of the count, and the
 * order of the additions does not depend on the threads. */
#include "daemon/ops/cpu/fold.h"

#include <string.h>

#include "daemon/ops/cpu/fold_parts.h"

enum {
    SEGMENT = 64,  /* blocks of one row, or rows of one block of columns */
    SHORT_ROW = 8, /* shorter rows are faster folded side by side, as columns */
    FEW_COLUMNS = 16,
};

void td_fold_arrange(td_fold_plan *p, const td_tensor *input, unsigned mask, int split,
                     bool by_stride)
{
    td_tensor view = {.data = input->data, .dtype = input->dtype};
    int64_t *sizes[] = {&p->outer, &p->length, &p->inner};
    for (int part = 0; part < 3; part++) {
        *sizes[part] = 1;
        int first = view.rank;
        for (int d = 0; d < input->rank; d++) {
            if (part != (mask >> d & 1 ? 1 : d < split ? 0 : 2))
                continue;
            int at = view.rank++;
            for (; part == 1 && by_stride && at > first && view.strides[at - 1] < input->strides[d];
                 at--) {
                view.shape[at] = view.shape[at - 1];
                view.strides[at] = view.strides[at - 1];
            }
            view.shape[at] = input->shape[d];
            view.strides[at] = input->strides[d];
            *sizes[part] *= input->shape[d];
        }
    }
    td_stream_open(&p->stream, &view, view.rank, view.shape);
}

/* Picks between rows and columns, so as to read memory in long runs. */
static int choose_split(const td_tensor *input, unsigned mask)
{
    int64_t kept = 1;
    int64_t trailing = 1;
    int split = 0;
    int densest = -1;
    for (int d = 0; d < input->rank; d++) {
        if (input->shape[d] == 1)
            continue;
        bool folded = mask >> d & 1;
        kept *= folded ? 1 : input->shape[d];
        trailing = folded ? 1 : trailing * input->shape[d];
        split = folded ? d : split;
        if (densest < 0 || input->strides[d] <= input->strides[densest])
            densest = d;
    }
    if (kept < FEW_COLUMNS || ((mask >> densest & 1) && input->count / kept >= SHORT_ROW))
        return input->rank;
    return trailing >= FEW_COLUMNS ? split : 0;
}

static int64_t in_whole_steps(int64_t count)
{
    return (count + TD_LOOP_STEP - 1) / TD_LOOP_STEP * TD_LOOP_STEP;
}

/* As td_stream_read(), for at most a block. */
static const void *read_mapped(const td_fold_plan *p, int64_t start, int64_t count, char *buffer)
{
    const void *values = td_stream_read(&p->stream, start, count, p->compute, buffer);
    if (!p->map)
        return values;
    size_t size = td_dtype_size(p->compute);
    int64_t padded = in_whole_steps(count);
    if (padded != count) {
        values = memmove(buffer, values, (size_t)count * size);
        memset(buffer + (size_t)count * size, 0, (size_t)(padded - count) * size);
    }
    p->map(padded, buffer, &values, false);
    return buffer;
}

static void fold_rows(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_fold_plan *p = context;
    size_t size = td_dtype_size(p->compute);
    td_block_buffer buffer;
    _Alignas(8) char totals[SEGMENT * sizeof(int64_t)];
    const bool in_place = !p->map && p->stream.dtype == p->compute && p->stream.rank == 1 &&
                          p->stream.strides[0] == 1;
    for (int64_t item = begin; item < end; item++) {
        int64_t row = item / p->segments;
        int64_t segment = item % p->segments;
        int64_t at = segment * SEGMENT * p->block;
        /* Whole blocks that need no buffer are folded in one call, as rows. */
        int64_t blocks = in_place ? TD_MIN(SEGMENT, (p->length - at) / p->block) : 0;
        if (blocks > 0)
            p->fold(blocks, p->block, totals,
                    p->stream.data + (size_t)(row * p->length + at) * size);
        for (at += blocks * p->block; at < p->length && blocks < SEGMENT; at += p->block) {
            int64_t count = TD_MIN(p->block, p->length - at);
            p->fold(1, count, totals + (size_t)blocks++ * size,
                    read_mapped(p, row * p->length + at, count, buffer.bytes));
        }
        if (blocks > 1)
            p->fold(1, blocks, totals, totals);
        td_fold_store(p, segment * p->outer + row, 1, totals);
    }
}

/* For rows of which several fit a block. */
static void fold_short_rows(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_fold_plan *p = context;
    td_block_buffer buffer;
    td_block_buffer totals;
    for (int64_t most = p->block / p->length; begin < end; begin += most) {
        int64_t rows = TD_MIN(most, end - begin);
        p->fold(rows, p->length, totals.bytes,
                read_mapped(p, begin * p->length, rows * p->length, buffer.bytes));
        td_fold_store(p, begin, rows, totals.bytes);
    }
}

static void fold_columns(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_fold_plan *p = context;
    size_t size = td_dtype_size(p->compute);
    td_block_buffer buffer = {0};
    td_block_buffer totals = {0};
    for (int64_t item = begin; item < end; item++) {
        int64_t column = item % p->tiles * p->block;
        int64_t segment = item / p->tiles % p->segments;
        int64_t outer = item / p->tiles / p->segments;
        int64_t width = TD_MIN(p->block, p->inner - column);
        int64_t padded = in_whole_steps(width);
        int64_t first = segment * SEGMENT;
        for (int64_t row = first; row < TD_MIN(first + SEGMENT, p->length); row++) {
            char *home = row == first ? totals.bytes : buffer.bytes;
            const void *values =
                read_mapped(p, (outer * p->length + row) * p->inner + column, width, home);
            if (values != home && (row == first || padded != width))
                values = memcpy(home, values, (size_t)width * size);
            if (row != first)
                p->loop(padded, totals.bytes, (const void *[]){totals.bytes, values}, false);
        }
        td_fold_store(p, (segment * p->outer + outer) * p->inner + column, width, totals.bytes);
    }
}

/* Returns the partial results, or `result` after the last round. */
static td_tensor *fold_once(td_scope *s, const td_formula *map, td_formula join, td_tensor *input,
                            unsigned mask, td_tensor *result)
{
    td_fold_plan p = {.compute = td_compute_dtype(result->dtype), .target = result};
    const td_loops *loops = td_loops_for(td_isa_best(), p.compute);
    p.map = map ? loops->formulas[*map].apply : NULL;
    p.loop = loops->formulas[join].apply;
    p.fold = join == TD_FORMULA_plus      ? loops->sum
             : join == TD_FORMULA_mul     ? loops->product
             : join == TD_FORMULA_maximum ? loops->maximum
                                          : loops->minimum;
    td_fold_arrange(&p, input, mask, choose_split(input, mask), true);
    bool rows = p.inner == 1;
    p.block = TD_BLOCK_BYTES / (int64_t)td_dtype_size(p.compute);
    int64_t segment = rows ? SEGMENT * p.block : SEGMENT;
    p.segments = (p.length - 1) / segment + 1;
    p.tiles = (p.inner - 1) / p.block + 1;
    if (p.segments > 1)
        p.target = td_new(s, p.compute, 2, (int64_t[]){p.segments, result->count}, TD_HOST);
    if (td_failed(s))
        return result;
    td_piece *piece = !rows ? fold_columns : p.length < p.block ? fold_short_rows : fold_rows;
    td_parallel_for(s->runtime, p.outer * p.segments * p.tiles,
                    td_grain(TD_MIN(segment, p.length) * TD_MIN(p.block, p.inner)), piece, &p);
    return p.target;
}

void td_cpu_fold(td_scope *s, td_formula join, td_tensor *input, unsigned mask, td_tensor *result)
{
    if (input->count == 0) {
        td_copy_into(s, result, td_number(s, td_int(join == TD_FORMULA_mul)));
        return;
    }
    while ((input = fold_once(s, NULL, join, input, mask, result)) != result)
        mask = 1;
}

void td_cpu_map_and_fold(td_scope *s, td_formula map, td_formula join, td_tensor *input,
                         unsigned mask, td_tensor *result)
{
    td_tensor *partial = fold_once(s, &map, join, input, mask, result);
    if (partial != result)
        td_cpu_fold(s, join, partial, 1, result);
}
