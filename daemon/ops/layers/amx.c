/* Narrow products on Intel's matrix unit, AMX, which multiplies tiles of bfloat16 into float32
 * sums.
 *
 * Each element is split into two bfloat16s, `high` and `low`, which together keep 16 bits of it.
 * Of the four products of such parts, that of the two low ones is left out, and so is any whose low
 * parts are all zero. */
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/ops/layers/decode.h"

enum {
    SIDE = 16,         /* a tile has this many rows, of one vector each */
    SQUARE = 2 * SIDE, /* four tiles of sums are made at a time */
    /* The blocks of the depth that are packed at a time. Those of a strip of the right matrix stay
     * in the first cache, and those of the left in the second. */
    STEPS = 6,
    HIGH = 0,
    LOW = 1,
};

/* A lane holds two elements that are 16 apart in the depth, which both operands must agree on. */
typedef struct tile {
    T rows[SIDE];
} tile;

/* 32 rows of the left matrix, or 32 columns of the right: [step][HIGH or LOW][first 16 or last]. */
typedef struct strip {
    tile at[STEPS][2][2];
} strip;

typedef struct square {
    tile at[2][2];
} square;

/* These are written out, since gcc 12's intrinsics do not say which memory they touch. */
#define TILE_MOVE(text, address) __asm__ volatile(text : : "r"(address), "r"(64L) : "memory")
#define TILE_LOAD(number, from) TILE_MOVE("tileloadd (%0,%1,1), %%tmm" #number, from)
#define TILE_LOAD_ONCE(number, from) TILE_MOVE("tileloaddt1 (%0,%1,1), %%tmm" #number, from)
#define TILE_STORE(number, to) TILE_MOVE("tilestored %%tmm" #number ", (%0,%1,1)", to)
#define TILE_ZERO(number) __asm__ volatile("tilezero %%tmm" #number : :)
#define TILE_MULTIPLY(sums, left, right) \
    __asm__ volatile("tdpbf16ps %%tmm" #right ", %%tmm" #left ", %%tmm" #sums : :)

/* Linux lets a process use the tiles once it has asked. Asking again is quick. */
static bool start_tiles(void)
{
    enum {
        REQUEST_PERMISSION = 0x1023, /* ARCH_REQ_XCOMP_PERM */
        TILE_DATA = 18,
    };
    static const struct {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    if (syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) != 0)
        return false;
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
    return true;
}

typedef uint32_t words __attribute__((vector_size(64)));

INLINED T paired(T first, T second)
{
    return (T)((words)first >> 16 | ((words)second & 0xffff0000));
}

/* The high part is rounded and the low one cut off. If an element is not finite, a part is NaN. */
INLINED void split(T first, T second, T *high, T *low)
{
    T first_high = (T)(((words)first + 0x8000) & 0xffff0000);
    T second_high = (T)(((words)second + 0x8000) & 0xffff0000);
    *high = (T)((words)first_high >> 16 | (words)second_high);
    *low = paired(first - first_high, second - second_high);
}

INLINED void split_weights(td_dtype dtype, T first, T second, T *high, T *low)
{
    if (dtype == TD_BFLOAT16)
        *high = paired(first, second);
    else
        split(first, second, high, low);
}

/* Returns whether any low part is not zero. */
static bool pack_left(const td_narrow_product *p, int64_t k, int64_t depth, strip *strips)
{
    words lows = {0};
    for (int64_t row = 0; row < p->rows || row % SQUARE; row++) {
        const float *from = p->left + TD_MIN(row, p->rows - 1) * p->left_step + k;
        for (int64_t at = 0; at < depth; at += BLOCK) {
            __builtin_prefetch(from + at + 4 * p->left_step, 0, 2);
            __builtin_prefetch(from + at + 4 * p->left_step + LANES, 0, 2);
            tile(*to)[2] = strips[row / SQUARE].at[at / BLOCK];
            T *low = &to[LOW][row / SIDE % 2].rows[row % SIDE];
            split(LOAD_SOME(from + at, depth - at, 0),
                  LOAD_SOME(from + at + LANES, depth - at - LANES, 0),
                  &to[HIGH][row / SIDE % 2].rows[row % SIDE], low);
            lows |= (words)*low;
        }
    }
    return _mm512_test_epi32_mask((__m512i)lows, (__m512i)lows) != 0;
}

/* Of lines that are columns. The last is repeated if there are fewer than 32. */
INLINED void pack_columns(td_dtype dtype, const char *from, int64_t line_bytes, int64_t columns,
                          int64_t depth, tile to[2][2])
{
    for (int64_t half = 0; half < 2; half++) {
        T high[SIDE];
        UNROLLED(i, SIDE)
        {
            T values[2];
            decode_some(dtype, from + TD_MIN(half * SIDE + i, columns - 1) * line_bytes, depth,
                        values);
            split_weights(dtype, values[0], values[1], &high[i], &to[LOW][half].rows[i]);
        }
        transpose(high);
        UNROLLED(i, SIDE)
        to[HIGH][half].rows[i] = high[i];
        if (dtype == TD_BFLOAT16)
            continue;
        T low[SIDE];
        UNROLLED(i, SIDE)
        low[i] = to[LOW][half].rows[i];
        transpose(low);
        UNROLLED(i, SIDE)
        to[LOW][half].rows[i] = low[i];
    }
}

INLINED void pack_rows(td_dtype dtype, const char *from, int64_t line_bytes, int64_t columns,
                       int64_t depth, tile to[2][2])
{
    for (int64_t i = 0; i < SIDE; i++) {
        T first[2] = {0}, second[2] = {0};
        if (i < depth)
            decode_some(dtype, from + i * line_bytes, columns, first);
        if (i + SIDE < depth)
            decode_some(dtype, from + (i + SIDE) * line_bytes, columns, second);
        UNROLLED(half, 2)
        split_weights(dtype, first[half], second[half], &to[HIGH][half].rows[i],
                      &to[LOW][half].rows[i]);
    }
}

INLINED void pack_right(td_dtype dtype, const td_narrow_product *p, int64_t k, int64_t depth,
                        int64_t column, strip *to)
{
    for (int64_t at = 0; at < depth; at += BLOCK) {
        const char *from = td_narrow_at(p, k + at, column);
        if (p->transposed)
            pack_columns(dtype, from, p->line_bytes, p->columns - column, depth - at,
                         to->at[at / BLOCK]);
        else
            pack_rows(dtype, from, p->line_bytes, p->columns - column, depth - at,
                      to->at[at / BLOCK]);
    }
}

/* Tiles 0 to 3 hold the sums, 4 and 5 the left operand, and 6 and 7 the right. A NULL operand stays
 * as it is. */
INLINED void multiply_tiles(const tile *left, const tile *right)
{
    if (left)
        TILE_LOAD_ONCE(4, left);
    if (right)
        TILE_LOAD(6, right);
    TILE_MULTIPLY(0, 4, 6);
    if (right)
        TILE_LOAD(7, right + 1);
    TILE_MULTIPLY(1, 4, 7);
    if (left)
        TILE_LOAD_ONCE(5, left + 1);
    TILE_MULTIPLY(2, 5, 6);
    TILE_MULTIPLY(3, 5, 7);
}

static void multiply_strips(const strip *left, bool left_low, const strip *right, bool right_low,
                            int64_t depth, bool first, square *sums)
{
    if (first) {
        TILE_ZERO(0);
        TILE_ZERO(1);
        TILE_ZERO(2);
        TILE_ZERO(3);
    } else {
        TILE_LOAD_ONCE(0, &sums->at[0][0]);
        TILE_LOAD_ONCE(1, &sums->at[0][1]);
        TILE_LOAD_ONCE(2, &sums->at[1][0]);
        TILE_LOAD_ONCE(3, &sums->at[1][1]);
    }
    for (int64_t step = 0; step * BLOCK < depth; step++) {
        if (right_low) {
            multiply_tiles(left->at[step][HIGH], right->at[step][LOW]);
            multiply_tiles(NULL, right->at[step][HIGH]);
        } else {
            multiply_tiles(left->at[step][HIGH], right->at[step][HIGH]);
        }
        if (left_low)
            multiply_tiles(left->at[step][LOW], NULL);
    }
    TILE_STORE(0, &sums->at[0][0]);
    TILE_STORE(1, &sums->at[0][1]);
    TILE_STORE(2, &sums->at[1][0]);
    TILE_STORE(3, &sums->at[1][1]);
}

/* Returns whether all sums are finite. */
static bool write_square(const td_narrow_product *p, int64_t row, int64_t column,
                         const square *sums)
{
    T check = K(0);
    for (int64_t half = 0; half < 2 && column < p->columns; half++, column += SIDE) {
        const int64_t count = p->columns - column;
        T bias = p->bias ? LOAD_SOME(p->bias + column, count, 0) : K(0);
        for (int64_t i = 0; i < TD_MIN(SQUARE, p->rows - row); i++) {
            T sum = sums->at[i / SIDE][half].rows[i % SIDE];
            check = (T)((words)check | (words)(sum * K(0)));
            STORE_SOME(p->out + (row + i) * p->out_step + column, count, sum + bias);
        }
    }
    return !_mm512_cmp_ps_mask(check, check, _CMP_UNORD_Q);
}

static void prefetch_lines(const char *from, int64_t step, int64_t first, int64_t end,
                           int64_t bytes)
{
    for (int64_t line = first; line < end; line++)
        for (int64_t at = 0; at < bytes + 63; at += 64)
            __builtin_prefetch(from + line * step + at, 0, 2);
}

/* While the tiles are busy with one square, this fetches its share of the strip to be packed next.
 */
static void prefetch_strip(const td_narrow_product *p, int64_t k, int64_t column, int64_t row)
{
    const bool last = column + SQUARE >= p->columns;
    k += last ? STEPS * BLOCK : 0;
    if (k >= p->depth)
        return;
    const int64_t depth = TD_MIN(STEPS * BLOCK, p->depth - k),
                  lines = p->transposed ? SQUARE : depth;
    prefetch_lines(td_narrow_at(p, k, last ? 0 : column + SQUARE), p->line_bytes,
                   lines * row / p->rows, lines * TD_MIN(row + SQUARE, p->rows) / p->rows,
                   (int64_t)td_dtype_bytes(p->dtype, (uint64_t)(p->transposed ? depth : SQUARE)));
}

static __attribute__((noinline)) bool multiply(const td_runtime *runtime,
                                               const td_narrow_product *p)
{
    strip left[TD_AMX_ROWS / SQUARE], right;
    square sums[TD_AMX_COLUMNS / SQUARE * (TD_AMX_ROWS / SQUARE)];
    for (int64_t k = 0; k < p->depth && !td_runtime_cancelled(runtime); k += STEPS * BLOCK) {
        const int64_t depth = TD_MIN(STEPS * BLOCK, p->depth - k);
        const bool left_low = pack_left(p, k, depth, left);
        square *next = sums;
        for (int64_t column = 0; column < p->columns; column += SQUARE) {
            WITH_DTYPE(p, pack_right, p, k, depth, column, &right);
            for (int64_t row = 0; row < p->rows; row += SQUARE, next++) {
                const bool last = k + depth == p->depth;
                prefetch_strip(p, k, column, row);
                if (last)
                    prefetch_lines((const char *)(p->out + column), p->out_step * 4, row,
                                   TD_MIN(row + SQUARE, p->rows), sizeof(T) + 1);
                multiply_strips(&left[row / SQUARE], left_low, &right, p->dtype != TD_BFLOAT16,
                                depth, k == 0, next);
                if (last && !write_square(p, row, column, next))
                    return false;
            }
        }
    }
    return true;
}

bool td_amx_multiply(const td_runtime *runtime, const td_narrow_product *p)
{
    if (!start_tiles())
        return false;
    bool done = multiply(runtime, p);
    __asm__ volatile("tilerelease"); /* else every switch of threads would save them */
    return done;
}
