/* Folds work in rounds. A round joins short segments into partial results, and the next one joins
 * those. So rounding errors grow with the logarithm of the count, and the order of the additions
 * does not depend on the threads. */
#include "daemon/ops/cpu/fold.h"

#include <math.h>
#include <string.h>

#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/loops.h"

enum {
    SEGMENT = 64,  /* blocks of one row, or rows of one block of columns */
    SHORT_ROW = 8, /* shorter rows are faster folded side by side, as columns */
    FEW_COLUMNS = 16,
    WIDE_BLOCK = TD_BLOCK_BYTES / sizeof(int64_t),
};

/* The input as [outer, length, inner], folded along the middle. With `inner` 1 it has rows. */
typedef struct plan {
    td_stream stream;
    int64_t outer, length, inner;
    td_dtype compute;
    int64_t block, segments, tiles;
    td_loop *map, *loop; /* `map` may be NULL */
    td_fold *fold;
    td_tensor *target; /* [segments, outer, inner] */
} plan;

/* Orders the dimensions: kept ones before `split`, those in `mask`, and the other kept ones. */
static void arrange(plan *p, const td_tensor *input, unsigned mask, int split, bool by_stride)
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

static void store(const plan *p, int64_t position, int64_t count, const void *values)
{
    td_dtype dtype = p->target->dtype;
    td_convert(count, (char *)p->target->data + (size_t)position * td_dtype_size(dtype), dtype, 1,
               values, p->compute, 1);
}

static int64_t in_whole_steps(int64_t count)
{
    return (count + TD_LOOP_STEP - 1) / TD_LOOP_STEP * TD_LOOP_STEP;
}

/* As td_stream_read(), for at most a block. */
static const void *read_mapped(const plan *p, int64_t start, int64_t count, char *buffer)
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

static void fold_rows(void *context, int64_t begin, int64_t end, size_t seat)
{
    const plan *p = context;
    size_t size = td_dtype_size(p->compute);
    td_buffer buffer;
    _Alignas(8) char totals[SEGMENT * sizeof(int64_t)];
    for (int64_t item = begin; item < end; item++) {
        int64_t row = item / p->segments;
        int64_t segment = item % p->segments;
        int64_t blocks = 0;
        for (int64_t at = segment * SEGMENT * p->block; at < p->length && blocks < SEGMENT;
             at += p->block) {
            int64_t count = TD_MIN(p->block, p->length - at);
            p->fold(1, count, totals + (size_t)blocks++ * size,
                    read_mapped(p, row * p->length + at, count, buffer.bytes));
        }
        if (blocks > 1)
            p->fold(1, blocks, totals, totals);
        store(p, segment * p->outer + row, 1, totals);
    }
}

/* For rows of which several fit a block. */
static void fold_short_rows(void *context, int64_t begin, int64_t end, size_t seat)
{
    const plan *p = context;
    td_buffer buffer;
    td_buffer totals;
    for (int64_t most = p->block / p->length; begin < end; begin += most) {
        int64_t rows = TD_MIN(most, end - begin);
        p->fold(rows, p->length, totals.bytes,
                read_mapped(p, begin * p->length, rows * p->length, buffer.bytes));
        store(p, begin, rows, totals.bytes);
    }
}

static void fold_columns(void *context, int64_t begin, int64_t end, size_t seat)
{
    const plan *p = context;
    size_t size = td_dtype_size(p->compute);
    td_buffer buffer = {0};
    td_buffer totals = {0};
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
        store(p, (segment * p->outer + outer) * p->inner + column, width, totals.bytes);
    }
}

/* Returns the partial results, or `result` after the last round. */
static td_tensor *fold_once(td_scope *s, const td_formula *map, td_formula join, td_tensor *input,
                            unsigned mask, td_tensor *result)
{
    plan p = {.compute = td_compute_dtype(result->dtype), .target = result};
    const td_loops *loops = td_loops_for(td_isa_best(), p.compute);
    p.map = map ? loops->formulas[*map].apply : NULL;
    p.loop = loops->formulas[join].apply;
    p.fold = join == TD_FORMULA_plus      ? loops->sum
             : join == TD_FORMULA_mul     ? loops->product
             : join == TD_FORMULA_maximum ? loops->maximum
                                          : loops->minimum;
    arrange(&p, input, mask, choose_split(input, mask), true);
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

/* Searches and scans work in float64 or int64, which hold every other dtype exactly. */
typedef union wide_block {
    double reals[WIDE_BLOCK];
    int64_t ints[WIDE_BLOCK];
} wide_block;

static td_dtype wide_dtype(td_dtype dtype)
{
    return td_dtype_is_floating(dtype) ? TD_FLOAT64 : TD_INT64;
}

typedef struct search {
    plan rows;
    bool greatest;
} search;

#define DEFINE_SEARCH(name, type, is_nan)                                           \
    static int64_t name(const plan *p, bool greatest, int64_t start)                \
    {                                                                               \
        wide_block buffer;                                                          \
        type best = 0;                                                              \
        int64_t found = 0;                                                          \
        for (int64_t at = 0; at < p->length; at += WIDE_BLOCK) {                    \
            int64_t count = TD_MIN(WIDE_BLOCK, p->length - at);                     \
            const type *values =                                                    \
                td_stream_read(&p->stream, start + at, count, p->compute, &buffer); \
            best = at ? best : values[0];                                           \
            for (int64_t i = 0; i < count; i++) {                                   \
                if (greatest ? values[i] <= best : values[i] >= best)               \
                    continue;                                                       \
                if (is_nan)                                                         \
                    return at + i;                                                  \
                best = values[i];                                                   \
                found = at + i;                                                     \
            }                                                                       \
        }                                                                           \
        return found;                                                               \
    }
DEFINE_SEARCH(search_reals, double, isnan(values[i]))
DEFINE_SEARCH(search_ints, int64_t, false)

static void search_rows(void *context, int64_t begin, int64_t end, size_t seat)
{
    const search *job = context;
    const plan *p = &job->rows;
    for (int64_t row = begin; row < end; row++)
        ((int64_t *)p->target->data)[row] = (p->compute == TD_INT64 ? search_ints : search_reals)(
            p, job->greatest, row * p->length);
}

void td_cpu_find_extreme(td_scope *s, bool greatest, td_tensor *input, unsigned mask,
                         td_tensor *result)
{
    search job = {{.compute = wide_dtype(input->dtype), .target = result}, greatest};
    arrange(&job.rows, input, mask, input->rank, false);
    td_parallel_for(s->runtime, result->count, td_grain(job.rows.length), search_rows, &job);
}

typedef struct scan {
    plan columns;
    bool multiplies, reverse;
} scan;

/* Replaces each of `rows` rows of `width` values with the totals so far. */
static void scan_block(const scan *job, wide_block *values, int64_t rows, int64_t width,
                       wide_block *totals)
{
    for (int64_t column = 0; column < width; column++) {
        int64_t at = column + (job->reverse ? (rows - 1) * width : 0);
        int64_t step = job->reverse ? -width : width;
        if (job->columns.compute == TD_FLOAT64) {
            double total = totals->reals[column];
            for (int64_t row = 0; row < rows; row++, at += step)
                values->reals[at] = total =
                    job->multiplies ? total * values->reals[at] : total + values->reals[at];
            totals->reals[column] = total;
            continue;
        }
        uint64_t total = (uint64_t)totals->ints[column]; /* unsigned, to wrap */
        for (int64_t row = 0; row < rows; row++, at += step) {
            uint64_t value = (uint64_t)values->ints[at];
            total = job->multiplies ? total * value : total + value;
            values->ints[at] = (int64_t)total;
        }
        totals->ints[column] = (int64_t)total;
    }
}

static void scan_columns(void *context, int64_t begin, int64_t end, size_t seat)
{
    const scan *job = context;
    const plan *p = &job->columns;
    int64_t identity = job->multiplies;
    wide_block values;
    wide_block totals;
    for (int64_t item = begin; item < end; item++) {
        int64_t column = item % p->tiles * WIDE_BLOCK;
        int64_t width = TD_MIN(WIDE_BLOCK, p->inner - column);
        int64_t height = p->tiles == 1 ? WIDE_BLOCK / width : 1;
        td_convert(width, &totals, p->compute, 1, &identity, TD_INT64, 0);
        for (int64_t done = 0; done < p->length; done += height) {
            int64_t rows = TD_MIN(height, p->length - done);
            int64_t row = job->reverse ? p->length - done - rows : done;
            int64_t start = (item / p->tiles * p->length + row) * p->inner + column;
            const void *read = td_stream_read(&p->stream, start, rows * width, p->compute, &values);
            if (read != &values)
                memcpy(&values, read, (size_t)(rows * width) * sizeof(int64_t));
            scan_block(job, &values, rows, width, &totals);
            store(p, start, rows * width, &values);
        }
    }
}

void td_cpu_scan(td_scope *s, td_formula join, bool reverse, td_tensor *input, int dim,
                 td_tensor *result)
{
    scan job = {
        {.compute = wide_dtype(result->dtype), .target = result}, join == TD_FORMULA_mul, reverse};
    plan *p = &job.columns;
    arrange(p, input, 1U << dim, dim, false);
    p->tiles = (p->inner - 1) / WIDE_BLOCK + 1;
    td_parallel_for(s->runtime, p->outer * p->tiles,
                    td_grain(p->length * TD_MIN(p->inner, WIDE_BLOCK)), scan_columns, &job);
}
