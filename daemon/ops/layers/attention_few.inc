/* The forward loop of attention_tiles.c for few rows, as in decoding. Vectors run along the rows.
 * Memory sets the pace, so keys and values are converted as they are loaded, and each load asks for
 * its like in the next block: requests that came in bursts would hold the arithmetic up. */

enum {
    ROWS_AT_ONCE = 4,
    KEYS_AT_ONCE = 4,
};

INLINED T stream_from(matrix m, int64_t row, int64_t column)
{
    __builtin_prefetch(address_in(m, row + BLOCK_KEYS, column), 0, 2);
    return load_from(m, row, column);
}

/* Fills some rows of `scores`, which has a column for each key. */
INLINED void score_some(const tile *t, matrix keys, int64_t count, int64_t row, int rows)
{
    const int64_t width = t->job->width, step = t->width;
    const float *queries = t->queries + row * step;
    for (int64_t first = 0; first < count; first += LANES) {
        T parts[ROWS_AT_ONCE][LANES / KEYS_AT_ONCE];
        for (int64_t part = 0; part < LANES / KEYS_AT_ONCE; part++) {
            T sums[ROWS_AT_ONCE][KEYS_AT_ONCE];
            UNROLLED(i, rows)
            UNROLLED(j, KEYS_AT_ONCE)
            sums[i][j] = K(0);
            const int64_t key = first + part * KEYS_AT_ONCE;
            for (int64_t at = 0; at < width; at += LANES)
                UNROLLED(j, KEYS_AT_ONCE)
                {
                    T some = stream_from(keys, TD_MIN(key + j, count - 1), at);
                    UNROLLED(i, rows)
                    sums[i][j] = MULADD(LOAD(queries + i * step + at), some, sums[i][j]);
                }
            UNROLLED(i, rows)
            parts[i][part] = combine_sums(sums[i], KEYS_AT_ONCE, 1);
        }
        UNROLLED(i, rows)
        STORE(t->scores + (row + i) * BLOCK_KEYS + first,
              combine_sums(parts[i], LANES / KEYS_AT_ONCE, KEYS_AT_ONCE));
    }
}

INLINED void mix_vectors(const tile *t, matrix values, int64_t count, int64_t row, int rows,
                         int64_t column, int vectors)
{
    const float *weights = t->scores + row * BLOCK_KEYS;
    T sums[ROWS_AT_ONCE][PRODUCT_VECTORS];
    UNROLLED(i, rows)
    UNROLLED(j, vectors)
    sums[i][j] = K(0);
    for (int64_t key = 0; key < count; key++)
        UNROLLED(j, vectors)
        {
            T value = stream_from(values, key, column + j * LANES);
            UNROLLED(i, rows)
            sums[i][j] = MULADD(K(weights[i * BLOCK_KEYS + key]), value, sums[i][j]);
        }
    float *out = t->rows + row * t->value_width + column;
    const int64_t step = t->value_width;
    UNROLLED(i, rows)
    UNROLLED(j, vectors)
    STORE(out + i * step + j * LANES, LOAD(out + i * step + j * LANES) + sums[i][j]);
}

/* Adds the weighted values to some rows of `rows`. */
INLINED void mix_some(const tile *t, matrix values, int64_t count, int64_t row, int rows)
{
    const int64_t width = t->job->value_width;
    int64_t column = 0;
    for (; column + PRODUCT_VECTORS * LANES <= width; column += PRODUCT_VECTORS * LANES)
        mix_vectors(t, values, count, row, rows, column, PRODUCT_VECTORS);
    for (; column < width; column += LANES)
        mix_vectors(t, values, count, row, rows, column, 1);
}

INLINED void pass_some(const tile *t, matrix m, int64_t count, bool mixes, int64_t row, int rows)
{
    if (mixes)
        mix_some(t, m, count, row, rows);
    else
        score_some(t, m, count, row, rows);
}

INLINED void pass_rows(const tile *t, matrix m, int64_t count, bool mixes)
{
    int64_t row = 0;
    for (; row + ROWS_AT_ONCE <= t->count; row += ROWS_AT_ONCE)
        pass_some(t, m, count, mixes, row, ROWS_AT_ONCE);
    if (t->count - row == 3)
        pass_some(t, m, count, mixes, row, 3);
    else if (t->count - row == 2)
        pass_some(t, m, count, mixes, row, 2);
    else if (t->count - row == 1)
        pass_some(t, m, count, mixes, row, 1);
}

/* Scores a block's keys, or mixes its values, with code for each dtype and number of rows. */
static __attribute__((noinline)) void pass_over(const tile *t, matrix m, int64_t count, bool mixes)
{
    if (m.dtype == TD_FLOAT16)
        pass_rows(t, (matrix){m.data, m.step, TD_FLOAT16}, count, mixes);
    else if (m.dtype == TD_BFLOAT16)
        pass_rows(t, (matrix){m.data, m.step, TD_BFLOAT16}, count, mixes);
    else
        pass_rows(t, floats(m.data, m.step), count, mixes);
}

static void weigh_one(tile *t, const block *b, int64_t row)
{
    float *scores = t->scores + row * BLOCK_KEYS, *sums = t->rows + row * t->value_width;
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
        pass_over(t, b.keys, b.count, false);
        for (int64_t row = 0; row < t->count; row++)
            weigh_one(t, &b, row);
        pass_over(t, b.values, b.count, true);
    }
}
