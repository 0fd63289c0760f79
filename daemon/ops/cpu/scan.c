/* Running sums, products and extremes. */
#include <math.h>
#include <string.h>

#include "daemon/ops/cpu/fold_parts.h"

typedef struct scan {
    td_fold_plan columns;
    td_formula join;
    bool reverse;
    const td_runtime *runtime;
} scan;

static double join_reals(td_formula join, double total, double value)
{
    if (join == TD_FORMULA_plus)
        return total + value;
    if (join == TD_FORMULA_mul)
        return total * value;
    return isnan(value) || (join == TD_FORMULA_maximum ? value > total : value < total) ? value
                                                                                        : total;
}

/* Sums and products are unsigned, to wrap. */
static int64_t join_ints(td_formula join, int64_t total, int64_t value)
{
    if (join == TD_FORMULA_plus)
        return (int64_t)((uint64_t)total + (uint64_t)value);
    if (join == TD_FORMULA_mul)
        return (int64_t)((uint64_t)total * (uint64_t)value);
    return join == TD_FORMULA_maximum ? TD_MAX(total, value) : TD_MIN(total, value);
}

static void start_totals(const scan *job, int64_t width, td_wide_block *totals)
{
    bool up = job->join == TD_FORMULA_maximum, down = job->join == TD_FORMULA_minimum;
    int64_t whole = up ? INT64_MIN : down ? INT64_MAX : job->join == TD_FORMULA_mul;
    double real = up ? -INFINITY : down ? INFINITY : (double)whole;
    for (int64_t column = 0; column < width; column++) {
        if (job->columns.compute == TD_FLOAT64)
            totals->reals[column] = real;
        else
            totals->ints[column] = whole;
    }
}

/* Replaces each of `rows` rows of `width` values with the totals so far. */
static void scan_block(const scan *job, td_wide_block *values, int64_t rows, int64_t width,
                       td_wide_block *totals)
{
    for (int64_t column = 0; column < width; column++) {
        int64_t at = column + (job->reverse ? (rows - 1) * width : 0);
        int64_t step = job->reverse ? -width : width;
        if (job->columns.compute == TD_FLOAT64) {
            double total = totals->reals[column];
            for (int64_t row = 0; row < rows; row++, at += step)
                values->reals[at] = total = join_reals(job->join, total, values->reals[at]);
            totals->reals[column] = total;
            continue;
        }
        int64_t total = totals->ints[column];
        for (int64_t row = 0; row < rows; row++, at += step)
            values->ints[at] = total = join_ints(job->join, total, values->ints[at]);
        totals->ints[column] = total;
    }
}

static void scan_columns(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const scan *job = context;
    const td_fold_plan *p = &job->columns;
    td_wide_block values;
    td_wide_block totals;
    td_poll poll = {job->runtime};
    for (int64_t item = begin; item < end; item++) {
        int64_t column = item % p->tiles * TD_WIDE_BLOCK;
        int64_t width = TD_MIN(TD_WIDE_BLOCK, p->inner - column);
        int64_t height = p->tiles == 1 ? TD_WIDE_BLOCK / width : 1;
        start_totals(job, width, &totals);
        for (int64_t done = 0; done < p->length; done += height) {
            int64_t rows = TD_MIN(height, p->length - done);
            if (td_poll_stops(&poll, rows * width))
                return;
            int64_t row = job->reverse ? p->length - done - rows : done;
            int64_t start = (item / p->tiles * p->length + row) * p->inner + column;
            const void *read = td_stream_read(&p->stream, start, rows * width, p->compute, &values);
            if (read != &values)
                memcpy(&values, read, (size_t)(rows * width) * sizeof(int64_t));
            scan_block(job, &values, rows, width, &totals);
            td_fold_store(p, start, rows * width, &values);
        }
    }
}

void td_cpu_scan(td_scope *s, td_formula join, bool reverse, td_tensor *input, int dim,
                 td_tensor *result)
{
    scan job = {
        {.compute = td_wide_dtype(result->dtype), .target = result}, join, reverse, s->runtime};
    td_fold_plan *p = &job.columns;
    td_fold_arrange(p, input, 1U << dim, dim, false);
    p->tiles = (p->inner - 1) / TD_WIDE_BLOCK + 1;
    td_parallel_for(s->runtime, p->outer * p->tiles,
                    td_grain(p->length * TD_MIN(p->inner, TD_WIDE_BLOCK)), scan_columns, &job);
}
