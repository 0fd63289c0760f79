/* This file is compiled once for each instruction set.
 *
 * With many rows, scores and sums are transposed, so that each lane of a vector is a row. Keys and
 * values then need no packing, and a softmax no sums across lanes. */
#include "daemon/ops/layers/attention_tiles.h"

#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/loops.h"
#include "daemon/ops/cpu/poll.h"
#include "daemon/ops/cpu/simd.h"
#include "daemon/ops/layers/gemm.h"
#include "daemon/ops/layers/layers.h"

#define TD_SUFFIX f32
#define INLINED static inline __attribute__((always_inline))
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; i < (count); i++)

enum {
    TILE = TD_ATTENTION_TILE,
    BLOCK = TD_ATTENTION_BLOCK,
    CACHE_LINE = 64,
};

#include "daemon/ops/layers/attention_math.inc"
#include "daemon/ops/layers/attention_reading.inc"

/* out = the block's keys or values @ a transposed buffer */
static void multiply_block(const tile *t, const block *b, float *out, matrix left,
                           const float *right, int64_t depth, bool accumulate)
{
    multiply(&(product){b->count,
                        t->count,
                        depth,
                        left,
                        {right, TILE},
                        .accumulate = accumulate,
                        .out = out,
                        .out_step = TILE});
}

/* sums_t += the block's keys or values, transposed, @ weights */
static void mix_block(const tile *t, const block *b, matrix left, int64_t width,
                      const float *weights)
{
    multiply(&(product){width,
                        t->count,
                        b->count,
                        left,
                        {weights, TILE},
                        .transposed = true,
                        .accumulate = true,
                        .out = t->sums_t,
                        .out_step = TILE});
}

/* Fills `scores`, with a row for each key. */
static void score_many(const tile *t, const block *b)
{
    if (b->biased) {
        for (int64_t row = 0; row < t->count; row++)
            if (repeats_mask(t, row))
                memcpy(t->bias + row * BLOCK, t->bias + (row - 1) * BLOCK, BLOCK * sizeof(float));
            else
                read_bias(t, b, row);
        pad_rows(t->bias, t->count, BLOCK);
        transpose(t->scores, TILE, t->bias, BLOCK, t->count, b->count);
    }
    multiply_block(t, b, t->scores, b->keys, t->queries_t, t->job->width, b->biased);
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
        mix_block(t, &b, b.values, t->job->value_width, t->scores);
    }
    transpose(t->rows, t->value_width, t->sums_t, TILE, t->job->value_width, t->count);
}

/* Asks memory for some keys or values. */
INLINED void fetch(const td_tensor *x, int64_t offset, int64_t first, int64_t end)
{
    const int64_t size = x->dtype == TD_FLOAT32 ? 4 : 2, step = x->strides[x->rank - 2] * size;
    const int64_t bytes = x->shape[x->rank - 1] * size;
    for (const char *row = (char *)x->data + offset * size; first < end; first++)
        for (int64_t at = 0; at < bytes; at += CACHE_LINE)
            __builtin_prefetch(row + first * step + at, 0, 2);
}

/* Fills `scores`, with a column for each key. Memory meanwhile brings the next block. */
static void score_few(const tile *t, const block *b)
{
    const int64_t width = t->job->width, step = b->keys.step, share = td_divide_up(LANES, t->count);
    for (int64_t key = 0; key < b->count; key += LANES) {
        int64_t ahead = b->first + BLOCK + key, last = TD_MIN(ahead + LANES, t->end);
        for (int64_t row = 0; row < t->count; row++, ahead += share) {
            fetch(t->job->call.key, t->key_offset, ahead, TD_MIN(ahead + share, last));
            fetch(t->job->call.value, t->value_offset, ahead, TD_MIN(ahead + share, last));
            T sums[LANES];
            UNROLLED(i, LANES)
            sums[i] = K(0);
            for (int64_t at = 0; at < width; at += LANES) {
                const T query = LOAD(t->queries + row * t->width + at);
                const float *keys = b->keys.data + key * step + at;
                UNROLLED(i, LANES)
                sums[i] = MULADD(query, LOAD(keys + i * step), sums[i]);
            }
            STORE(t->scores + row * BLOCK + key, sum_each(sums));
        }
    }
}

static void weigh_one(tile *t, const block *b, int64_t row)
{
    float *scores = t->scores + row * BLOCK, *sums = t->rows + row * t->value_width;
    const float *bias = b->biased ? read_bias(t, b, row) : NULL;
    const int64_t count = b->count;
    const int64_t seen =
        t->job->call.causal ? TD_MIN(t->position[row] + 1 - b->first, count) : count;
    const T before = K(t->highest[row]);
    T highest = before, sum = K(0);
    for (int64_t key = 0; key < count; key += LANES) {
        T x = bias ? LOAD(scores + key) + LOAD(bias + key) : LOAD(scores + key);
        x = SELECT(lane_numbers() < K(seen - key), x, K(-INFINITY));
        STORE(scores + key, x);
        highest = higher(x, highest);
    }
    UNROLLED(round, __builtin_ctz(LANES))
    highest = higher(SWAP_LANES(highest, 1 << round), highest);
    const T shift = shift_for(highest), factor = weight_of(before - shift);
    for (int64_t key = 0; key < count; key += LANES) {
        T weights = weight_of(LOAD(scores + key) - shift);
        STORE(scores + key, weights);
        sum += weights;
    }
    t->highest[row] = highest[0];
    t->sum[row] = t->sum[row] * factor[0] + SUM_LANES(sum);
    for (int64_t i = 0, width = t->value_width; i < width; i += LANES)
        STORE(sums + i, LOAD(sums + i) * factor);
}

static void attend_few(tile *t, int64_t first, int64_t end, td_poll *poll)
{
    memset(t->rows, 0, (size_t)(t->count * t->value_width) * sizeof(float));
    for (block b = {first}; next_block(t, &b, end, poll);) {
        score_few(t, &b);
        for (int64_t row = 0; row < t->count; row++)
            weigh_one(t, &b, row);
        multiply(&(product){t->count,
                            t->job->value_width,
                            b.count,
                            {t->scores, BLOCK},
                            b.values,
                            .accumulate = true,
                            .out = t->rows,
                            .out_step = t->value_width});
    }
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
    transpose(t->sums_t, TILE, t->rows, t->value_width, t->count, job->value_width);
    read_rows(t, t->gradient, job->gradient);
    transpose(t->gradient_t, TILE, t->gradient, t->value_width, t->count, job->value_width);
    /* It adds in the order of multiply(), so that a weight of 1 has a gradient of exactly 0. */
    for (int64_t row = 0; row < t->count; row += LANES) {
        T mean = K(0);
        for (int64_t at = row; at < job->value_width * TILE; at += TILE)
            mean = MULADD(LOAD(t->sums_t + at), LOAD(t->gradient_t + at), mean);
        STORE(means + row, mean);
    }
    t->may_skip = job->call.mask && t->may_skip && is_moderate((matrix){means}, 1, t->count);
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
    if (sums)
        multiply(&(product){b->count,
                            width,
                            t->count,
                            {weights, TILE},
                            rows,
                            .accumulate = true,
                            .out = sums + (item * t->job->keys + b->first) * rows.step,
                            .out_step = rows.step});
}

static void tile_backward(tile *t, int64_t item, td_poll *poll)
{
    const td_attention_job *job = t->job;
    _Alignas(64) float means[TILE];
    begin_backward(t, means);
    for (block b = {0}; next_block(t, &b, t->end, poll);) {
        score_many(t, &b);
        multiply_block(t, &b, t->by_scores, b.values, t->gradient_t, job->value_width, false);
        weigh_backward(t, b.count, means);
        add_gradient(t, &b, job->by_value, item, t->scores, (matrix){t->gradient, t->value_width},
                     job->value_width);
        add_gradient(t, &b, job->by_key, item, t->by_scores, (matrix){t->queries, t->width},
                     job->width);
        if (job->by_query)
            mix_block(t, &b, b.keys, job->width, t->by_scores);
    }
    if (!job->by_query)
        return;
    transpose(t->rows, t->width, t->sums_t, TILE, job->width, t->count);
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
