/* This file is compiled once for each instruction set.
 *
 * With many rows, scores and sums are transposed, so that each lane of a vector is a row. Keys and
 * values then need no packing, and a softmax no sums across lanes. */
#include "daemon/ops/layers/attention_tiles.h"

#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/loops.h"
#include "daemon/ops/cpu/poll.h"
#include "daemon/ops/layers/decode.h"
#include "daemon/ops/layers/gemm.h"
#include "daemon/ops/layers/layers.h"

enum {
    TILE = TD_ATTENTION_TILE,
    BLOCK_KEYS = TD_ATTENTION_BLOCK,
};

#include "daemon/ops/layers/attention_math.inc"
#include "daemon/ops/layers/attention_reading.inc"
/* This one needs the two above. */
#include "daemon/ops/layers/attention_few.inc"

/* sums_t += the block's keys or values, transposed, @ weights */
static void mix_block(const tile *t, const block *b, matrix left, int64_t width,
                      const float *weights, upcoming next)
{
    multiply(&(product){width, t->count, b->count, left, floats(weights, TILE), .transposed = true,
                        .accumulate = true, .out = t->sums_t, .out_step = TILE, .next = next});
}

/* Fills `scores`, with a row for each key. */
static void score_many(const tile *t, const block *b)
{
    if (b->biased) {
        for (int64_t row = 0; row < t->count; row++)
            if (repeats_mask(t, row))
                memcpy(t->bias + row * BLOCK_KEYS, t->bias + (row - 1) * BLOCK_KEYS,
                       BLOCK_KEYS * sizeof(float));
            else
                read_bias(t, b, row);
        pad_rows(t->bias, t->count, BLOCK_KEYS);
        transpose_rows(t->scores, TILE, t->bias, BLOCK_KEYS, t->count, b->count);
    }
    multiply(&(product){b->count, t->count, t->job->width, b->keys, floats(t->queries_t, TILE),
                        .accumulate = b->biased, .out = t->scores, .out_step = TILE,
                        .next = b->next_keys});
    if (!t->job->call.causal)
        return;
    for (int64_t key = TD_MAX(t->position[0] + 1 - b->first, 0); key < b->count; key++) {
        int64_t earlier = (b->first + key - t->position[0]) * t->job->heads - t->head[0];
        for (int64_t row = 0; row < earlier; row += LANES) {
            float *scores = t->scores + key * TILE + row;
            STORE(scores, SELECT(lane_numbers() < K(earlier - row), K(-INFINITY), LOAD(scores)));
        }
    }
}

/* Turns scores into weights, and rescales what earlier blocks gave to the new highest scores. */
static void weigh_many(tile *t, int64_t keys)
{
    for (int64_t row = 0; row < t->count; row += LANES) {
        float *scores = t->scores + row, *sums = t->sums_t + row;
        const T before = LOAD(t->highest + row);
        T most[] = {before, before, before, before};
        int64_t key = 0;
        for (; key + 4 <= keys; key += 4)
            UNROLLED(i, 4)
        most[i] = higher(LOAD(scores + (key + i) * TILE), most[i]);
        for (; key < keys; key++)
            most[0] = higher(LOAD(scores + key * TILE), most[0]);
        const T highest = higher(higher(most[0], most[1]), higher(most[2], most[3]));
        const T shift = shift_for(highest), factor = weight_of(before - shift);
        T sum = K(0);
#pragma GCC unroll 4
        for (key = 0; key < keys; key++) {
            T weights = weight_of(LOAD(scores + key * TILE) - shift);
            STORE(scores + key * TILE, weights);
            sum += weights;
        }
        STORE(t->highest + row, highest);
        STORE(t->sum + row, MULADD(LOAD(t->sum + row), factor, sum));
        for (int64_t i = 0, width = t->job->value_width; i < width; i++)
            STORE(sums + i * TILE, LOAD(sums + i * TILE) * factor);
    }
}

/* This and attend_few() leave each row's weighted sum of the values in `rows`. */
static void attend_many(tile *t, int64_t first, int64_t end, td_poll *poll)
{
    memset(t->sums_t, 0, (size_t)(t->value_width * TILE) * sizeof(float));
    for (block b = {first}; next_block(t, &b, end, poll);) {
        score_many(t, &b);
        weigh_many(t, b.count);
        mix_block(t, &b, b.values, t->job->value_width, t->scores, b.next_values);
    }
    transpose_rows(t->rows, t->value_width, t->sums_t, TILE, t->job->value_width, t->count);
}

INLINED void write_scaled(float *to, const float *from, int64_t count, float factor)
{
    for (int64_t i = 0; i < count; i += LANES)
        STORE_SOME(to + i, count - i, LOAD_SOME(from + i, count - i, 0) * K(factor));
}

/* A query that sees no key gives zeros. */
static void finish_query(const td_attention_job *job, int64_t query, float highest, float sum,
                         const float *values)
{
    float reciprocal = sum == 0 ? 0 : 1 / sum;
    job->statistics[2 * query] = highest;
    job->statistics[2 * query + 1] = reciprocal;
    write_scaled(job->out + query * job->value_width, values, job->value_width, reciprocal);
}

static float *partial_of(const td_attention_job *job, int64_t query, int64_t part)
{
    return job->partial + (query * job->parts + part) * (2 + job->value_width);
}

static void forward(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_attention_job *job = context;
    td_poll poll = {job->runtime};
    tile t;
    lay_out(&t, job, job->scratch + (int64_t)thread_index * job->scratch_count);
    for (int64_t item = begin; item < end; item++) {
        int64_t part = item % job->parts, number = item / job->parts, first = part * job->part_keys;
        begin_tile(&t, number / job->tiles, number % job->tiles);
        int64_t last = first + TD_MIN(job->part_keys, t.end - first);
        (job->few_rows ? attend_few : attend_many)(&t, first, last, &poll);
        for (int64_t row = 0; row < t.count; row++) {
            const float *values = t.rows + row * t.value_width;
            if (job->parts == 1) {
                finish_query(job, query_number(&t, row), t.highest[row], t.sum[row], values);
                continue;
            }
            float *partial = partial_of(job, query_number(&t, row), part);
            partial[0] = t.highest[row];
            partial[1] = t.sum[row];
            write_scaled(partial + 2, values, job->value_width, 1);
        }
    }
}

static void merge(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_attention_job *job = context;
    const int64_t count = 1 + job->value_width;
    for (int64_t query = begin; query < end; query++) {
        T highest = K(-INFINITY);
        for (int64_t part = 0; part < job->parts; part++)
            highest = higher(K(*partial_of(job, query, part)), highest);
        float *total = partial_of(job, query, 0) + 1;
        for (int64_t part = 0; part < job->parts; part++) {
            const float *partial = partial_of(job, query, part);
            const T factor = weight_of(K(*partial) - shift_for(highest));
            for (int64_t i = 0; i < count; i += LANES)
                STORE_SOME(total + i, count - i,
                           MULADD(LOAD_SOME(partial + 1 + i, count - i, 0), factor,
                                  part ? LOAD_SOME(total + i, count - i, 0) : K(0)));
        }
        finish_query(job, query, highest[0], total[0], total + 1);
    }
}

/* Reads what the forward pass left, with the reciprocals in `sum`, and the result's gradient. Gives
 * each row's inner product of the two, which is the weighted mean of its weights' gradients. */
static void begin_backward(tile *t, float *means)
{
    const td_attention_job *job = t->job;
    for (int64_t row = 0; row < t->count; row++) {
        const int64_t query = query_number(t, row), width = job->value_width;
        t->highest[row] = job->statistics[2 * query];
        t->sum[row] = job->statistics[2 * query + 1];
        for (int64_t i = 0; i < width; i += LANES)
            STORE(t->rows + row * t->value_width + i,
                  LOAD_SOME(job->out + query * width + i, width - i, 0));
    }
    pad_rows(t->rows, t->count, t->value_width);
    transpose_rows(t->sums_t, TILE, t->rows, t->value_width, t->count, job->value_width);
    read_rows(t, t->gradient, job->gradient);
    transpose_rows(t->gradient_t, TILE, t->gradient, t->value_width, t->count, job->value_width);
    /* It adds in the order of multiply(), so that a weight of 1 has a gradient of exactly 0. */
    for (int64_t row = 0; row < t->count; row += LANES) {
        T mean = K(0);
        for (int64_t at = row; at < job->value_width * TILE; at += TILE)
            mean = MULADD(LOAD(t->sums_t + at), LOAD(t->gradient_t + at), mean);
        STORE(means + row, mean);
    }
    t->may_skip = job->call.mask && t->may_skip && is_moderate(floats(means, 0), 1, t->count);
    memset(t->sums_t, 0, (size_t)(t->width * TILE) * sizeof(float));
}

/* Turns `scores` into probabilities, and their gradients in `by_scores` into those of the scores.
 */
static void weigh_backward(const tile *t, int64_t keys, const float *means)
{
    float *const scores = t->scores, *const by_scores = t->by_scores;
    for (int64_t row = 0; row < t->count; row += LANES) {
        const T shift = shift_for(LOAD(t->highest + row));
        const T reciprocal = LOAD(t->sum + row), mean = LOAD(means + row);
#pragma GCC unroll 4
        for (int64_t at = row; at < keys * TILE; at += TILE) {
            T weights = weight_of(LOAD(scores + at) - shift) * reciprocal;
            STORE(scores + at, weights);
            STORE(by_scores + at, (LOAD(by_scores + at) - mean) * weights);
        }
    }
}

/* Adds weights @ rows to the block's part of the gradient of the keys or the values. */
static void add_gradient(const tile *t, const block *b, float *sums, int64_t item,
                         const float *weights, matrix rows, int64_t width)
{
    if (!sums)
        return;
    float *out = sums + (item * t->job->keys + b->first) * rows.step;
    const int64_t bytes = rows.step * (int64_t)sizeof(float);
    multiply(&(product){b->count, width, t->count, floats(weights, TILE), rows, .accumulate = true,
                        .out = out, .out_step = rows.step,
                        .next = {(char *)(out + b->count * rows.step), bytes, bytes}});
}

static void tile_backward(tile *t, int64_t item, td_poll *poll)
{
    const td_attention_job *job = t->job;
    _Alignas(64) float means[TILE];
    begin_backward(t, means);
    for (block b = {0}; next_block(t, &b, t->end, poll);) {
        score_many(t, &b);
        multiply(&(product){b.count, t->count, job->value_width, b.values,
                            floats(t->gradient_t, TILE), .out = t->by_scores, .out_step = TILE,
                            .next = b.next_values});
        weigh_backward(t, b.count, means);
        add_gradient(t, &b, job->by_value, item, t->scores, floats(t->gradient, t->value_width),
                     job->value_width);
        add_gradient(t, &b, job->by_key, item, t->by_scores, floats(t->queries, t->width),
                     job->width);
        if (job->by_query)
            mix_block(t, &b, b.keys, job->width, t->by_scores, (upcoming){0});
    }
    if (!job->by_query)
        return;
    transpose_rows(t->rows, t->width, t->sums_t, TILE, job->width, t->count);
    for (int64_t row = 0; row < t->count; row++)
        write_scaled(job->by_query + query_number(t, row) * job->width, t->rows + row * t->width,
                     job->width, job->call.scale);
}

static void backward(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const td_attention_job *job = context;
    td_poll poll = {job->runtime};
    tile t;
    lay_out(&t, job, job->scratch + (int64_t)thread_index * job->scratch_count);
    for (int64_t item = begin; item < end; item++)
        for (int64_t number = item / job->groups; number < job->tiles && !td_poll_stops(&poll, 1);
             number += job->parts) {
            begin_tile(&t, item % job->groups, number);
            tile_backward(&t, item, &poll);
        }
}

const td_attention_loops TD_SIMD(td_attention_loops) = {scratch_count, forward, merge, backward};
