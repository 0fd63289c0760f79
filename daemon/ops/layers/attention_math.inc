/* Arithmetic on the buffers of attention_tiles.c, whose rows are whole vectors. */

enum {
    /* The sums of a product fill the registers: so many rows, of so many vectors. */
    PRODUCT_ROWS = 6,
    PRODUCT_VECTORS = TD_VECTOR_BYTES == 64 ? 4 : 2,
};

INLINED T lane_numbers(void)
{
    static const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return LOAD(numbers);
}

INLINED bool any_lane(MASK test)
{
    return SUM_LANES(TRUTH(test)) > 0;
}

/* NaN in `x` is passed over: it reaches the results through the sum of exponentials. */
INLINED T higher(T x, T highest)
{
#ifdef TD_X86
    return TD_X86(max_ps)(x, highest);
#else
    return SELECT(x > highest, x, highest);
#endif
}

/* What to subtract from a row's scores. Where all are -inf, their exponentials must be 0. */
INLINED T shift_for(T highest)
{
    return SELECT(highest == K(-INFINITY), K(0), highest);
}

/* exp(x) for x up to 0. It gives 0 for a subnormal number, which would slow the products down. */
INLINED T weight_of(T x)
{
    return SELECT(x < K(-87), K(0), EXP(x));
}

/* Swaps the lanes of `x` whose number has that bit with the lanes of `y` whose number lacks it. */
INLINED void exchange(T *x, T *y, int bit)
{
    MASK upper = (__builtin_convertvector(lane_numbers(), MASK) & bit) != 0;
    T first = SELECT(upper, SWAP_LANES(*y, bit), *x);
    *y = SELECT(upper, *y, SWAP_LANES(*x, bit));
    *x = first;
}

/* Lane i of the result is the sum of the lanes of vector i. */
INLINED T sum_each(T *vectors)
{
    UNROLLED(round, __builtin_ctz(LANES))
    {
        const int bit = (int)(LANES / 2 >> round);
        UNROLLED(i, bit)
        {
            exchange(&vectors[i], &vectors[i + bit], bit);
            vectors[i] += vectors[i + bit];
        }
    }
    return vectors[0];
}

/* It works in whole squares, so it also moves what lies just past the last row and column. */
static void transpose(float *to, int64_t to_step, const float *from, int64_t from_step,
                      int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; row += LANES)
        for (int64_t column = 0; column < columns; column += LANES) {
            T square[LANES];
            UNROLLED(i, LANES)
            square[i] = LOAD(from + (row + i) * from_step + column);
            UNROLLED(round, __builtin_ctz(LANES))
            UNROLLED(i, LANES)
            if (!(i >> round & 1))
                exchange(&square[i], &square[i | 1 << round], 1 << round);
            UNROLLED(i, LANES)
            STORE(to + (column + i) * to_step + row, square[i]);
        }
}

/* Rows that are `step` elements apart. */
typedef struct matrix {
    const float *data;
    int64_t step;
} matrix;

/* Whether all elements are so far from infinity that no sum of their products comes near it. */
static bool is_moderate(matrix m, int64_t rows, int64_t columns)
{
    MASK moderate = K(0) == K(0);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column += LANES)
            moderate &= ABS(LOAD(m.data + row * m.step + column)) < K(0x1p40);
    return !any_lane(~moderate);
}

/* out = left @ right, or with `accumulate` out += left @ right. Only `left` may be transposed, and
 * columns are rounded up to whole vectors. */
typedef struct product {
    int64_t rows, columns, depth;
    matrix left, right;
    bool transposed, accumulate;
    float *out;
    int64_t out_step;
} product;

INLINED void multiply_some(const product *p, int64_t row, int64_t column, int rows, int vectors)
{
    const int64_t down = p->transposed ? 1 : p->left.step, along = p->transposed ? p->left.step : 1;
    const int64_t right_step = p->right.step, out_step = p->out_step, depth = p->depth;
    const float *left = p->left.data + row * down, *right = p->right.data + column;
    T sums[PRODUCT_ROWS][PRODUCT_VECTORS];
    UNROLLED(i, rows)
    UNROLLED(j, vectors)
    sums[i][j] = K(0);
    for (int64_t k = 0; k < depth; k++, left += along, right += right_step) {
        T factors[PRODUCT_VECTORS];
        UNROLLED(j, vectors)
        factors[j] = LOAD(right + j * LANES);
        UNROLLED(i, rows)
        UNROLLED(j, vectors)
        sums[i][j] = MULADD(K(left[i * down]), factors[j], sums[i][j]);
    }
    float *out = p->out + row * out_step + column;
    if (p->accumulate) {
        UNROLLED(i, rows)
        UNROLLED(j, vectors)
        sums[i][j] += LOAD(out + i * out_step + j * LANES);
    }
    UNROLLED(i, rows)
    UNROLLED(j, vectors)
    STORE(out + i * out_step + j * LANES, sums[i][j]);
}

INLINED void multiply_columns(const product *p, int64_t column, int vectors)
{
    int64_t row = 0;
    for (; row + PRODUCT_ROWS <= p->rows; row += PRODUCT_ROWS)
        multiply_some(p, row, column, PRODUCT_ROWS, vectors);
    if (row + 4 <= p->rows) {
        multiply_some(p, row, column, 4, vectors);
        row += 4;
    }
    if (p->rows - row == 3)
        multiply_some(p, row, column, 3, vectors);
    else if (p->rows - row == 2)
        multiply_some(p, row, column, 2, vectors);
    else if (p->rows - row == 1)
        multiply_some(p, row, column, 1, vectors);
}

static __attribute__((noinline)) void multiply(const product *p)
{
    for (int64_t column = 0; column < p->columns; column += PRODUCT_VECTORS * LANES) {
        int64_t vectors = td_divide_up(p->columns - column, LANES);
        if (vectors >= PRODUCT_VECTORS)
            multiply_columns(p, column, PRODUCT_VECTORS);
        else if (vectors == 1)
            multiply_columns(p, column, 1);
#if TD_VECTOR_BYTES == 64
        else if (vectors == 2)
            multiply_columns(p, column, 2);
        else
            multiply_columns(p, column, 3);
#endif
    }
}
