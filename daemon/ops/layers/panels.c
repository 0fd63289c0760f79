/* This file is compiled once for each instruction set. */
#include "daemon/ops/layers/panels.h"

#include "daemon/ops/layers/unrolled.h"

enum {
    /* A tile of sums fills the registers: this many rows, of a panel's width. */
    TILE_ROWS = 6,
    PANEL_VECTORS = TD_VECTOR_BYTES == 64 ? 4 : 2,
    PANEL = PANEL_VECTORS * LANES,
    /* A block of the right matrix stays in the second cache. */
    BLOCK_DEPTH = 384,
    BLOCK_COLUMNS = 4 * PANEL,
    BLOCK_ROWS = PANEL * 3 / 4, /* whole tiles, within the width of a panel */
    ROWS_AHEAD = 16,
};

static void list_offsets(const td_spacing *s, int64_t first, int64_t count, int64_t *offsets)
{
    first += s->first;
    int64_t last = first % s->counts[1], middle = first / s->counts[1] % s->counts[0];
    int64_t top = first / s->counts[1] / s->counts[0];
    for (int64_t at = 0; at < count; last = 0) {
        int64_t start = top * s->steps[0] + middle * s->steps[1];
        int64_t run = TD_MIN(count - at, s->counts[1] - last), step = s->steps[2];
        for (int64_t i = 0; i < run; i++)
            offsets[at + i] = start + (last + i) * step;
        at += run;
        middle = middle + 1 == s->counts[0] ? 0 : middle + 1;
        top += middle == 0;
    }
}

static inline bool is_run(const int64_t *offsets, int64_t count)
{
    return offsets[count - 1] - offsets[0] == count - 1;
}

/* Copies up to a vector's width of columns, and fills the rest of that width with zeros. It fetches
 * the columns `next`, which are to be copied after these. */
INLINED void pack_columns(float *to, const float *from, const int64_t *rows, int64_t depth,
                          const int64_t *columns, const int64_t *next, int64_t width)
{
    for (int64_t k = 0; k < depth; k += LANES, to += LANES * PANEL) {
        const int64_t some = TD_MIN(LANES, depth - k);
        if (some == LANES && is_run(rows + k, LANES)) {
            T square[LANES];
            UNROLLED(i, LANES)
            square[i] = i < width ? LOAD(from + rows[k] + columns[i]) : K(0);
            UNROLLED(i, width)
            __builtin_prefetch(from + rows[k] + next[i], 0, 2);
            transpose(square);
            UNROLLED(i, LANES)
            STORE(to + i * PANEL, square[i]);
            continue;
        }
        for (int64_t i = 0; i < some; i++) {
            const float *row = from + rows[k + i];
            STORE(to + i * PANEL, K(0));
            UNROLLED(j, width)
            to[i * PANEL + j] = row[columns[j]];
        }
    }
}

/* Each panel is row-major. */
static void pack(float *panels, const float *from, const int64_t *rows, int64_t depth,
                 const int64_t *columns, int64_t width)
{
    if (is_run(columns, width)) {
        for (int64_t k = 0; k < depth; k++) {
            const float *row = from + columns[0] + rows[k];
            const float *ahead = from + columns[0] + rows[TD_MIN(k + ROWS_AHEAD, depth - 1)];
            for (int64_t j = 0; j < width; j += LANES) {
                __builtin_prefetch(ahead + j, 0, 2);
                STORE(panels + (j / PANEL * depth + k) * PANEL + j % PANEL,
                      LOAD_SOME(row + j, width - j, 0));
            }
        }
        return;
    }
    for (int64_t j = 0; j < width; j += LANES) {
        float *to = panels + j / PANEL * depth * PANEL + j % PANEL;
        const int64_t *own = columns + j;
        if (width - j >= LANES)
            pack_columns(to, from, rows, depth, own, columns + TD_MIN(j + LANES, width - LANES),
                         LANES);
        else
            pack_columns(to, from, rows, depth, own, own, width - j);
    }
}

/* Some rows of the left matrix, times one panel. */
typedef struct tile {
    const float *left[TILE_ROWS]; /* the last is repeated, if there are fewer */
    const float *ahead[2];        /* rows of the next tile, to be fetched meanwhile */
    const int64_t *left_columns;
    const float *panel, *bias;
    float *out;
    int64_t rows, columns, depth, out_step;
    bool accumulate;
} tile;

INLINED void multiply_vectors(const tile *t, int64_t rows, int64_t vectors)
{
    T sums[TILE_ROWS][PANEL_VECTORS];
    const int64_t step = t->out_step, real_rows = t->rows, columns = t->columns;
    float *const out = t->out;
    UNROLLED(r, rows)
    UNROLLED(v, vectors)
    {
        sums[r][v] = t->bias ? LOAD_SOME(t->bias + v * LANES, columns - v * LANES, 0) : K(0);
        __builtin_prefetch(out + TD_MIN(r, real_rows - 1) * step + v * LANES, 1);
    }
    const float *panel = t->panel;
    for (const int64_t *k = t->left_columns, *end = k + t->depth; k < end; k++, panel += PANEL) {
        T right[PANEL_VECTORS];
        /* Only the widest tile has loads to spare. */
        if (vectors == 4 && rows == TILE_ROWS) {
            __builtin_prefetch(t->ahead[0] + *k, 0, 2);
            __builtin_prefetch(t->ahead[1] + *k, 0, 2);
        }
        UNROLLED(v, vectors)
        right[v] = LOAD(panel + v * LANES);
        UNROLLED(r, rows)
        {
            T left = K(t->left[r][*k]);
            UNROLLED(v, vectors)
            sums[r][v] = MULADD(left, right[v], sums[r][v]);
        }
    }
    const bool accumulate = t->accumulate;
    UNROLLED(r, rows)
    UNROLLED(v, vectors)
    {
        if (r >= real_rows)
            return;
        float *to = out + r * step + v * LANES;
        const int64_t some = v + 1 < vectors ? LANES : columns - v * LANES;
        STORE_SOME(to, some, accumulate ? LOAD_SOME(to, some, 0) + sums[r][v] : sums[r][v]);
    }
}

/* Scheduling before registers are allocated would spill the sums. */
#ifndef __clang__
__attribute__((optimize("no-schedule-insns")))
#endif
static __attribute__((noinline)) void
multiply_tile(const tile *t)
{
    if (t->columns <= LANES)
        multiply_vectors(t, TILE_ROWS, 1);
    else if (PANEL_VECTORS > 2 && t->columns <= 2 * LANES)
        multiply_vectors(t, TILE_ROWS, 2);
    else if (PANEL_VECTORS > 3 && t->columns <= 3 * LANES)
        multiply_vectors(t, TILE_ROWS, PANEL_VECTORS - 1);
    else if (t->rows <= 2)
        multiply_vectors(t, 2, PANEL_VECTORS);
    else
        multiply_vectors(t, TILE_ROWS, PANEL_VECTORS);
}

/* A packed part of the right matrix, and the columns of the left that it meets. */
typedef struct block {
    _Alignas(64) float panels[BLOCK_DEPTH * BLOCK_COLUMNS];
    int64_t left_columns[BLOCK_DEPTH], packed_columns[BLOCK_DEPTH];
    int64_t first_column, columns, depth;
    const float *bias;
    bool accumulate;
} block;

static void multiply_rows(const td_panel_product *p, const block *b, int64_t first, int64_t count)
{
    _Alignas(64) float packed[BLOCK_DEPTH * PANEL];
    int64_t rows[BLOCK_ROWS + TILE_ROWS];
    const float *left = p->left.data;
    tile t = {.left_columns = b->left_columns,
              .depth = b->depth,
              .out_step = p->out_step,
              .accumulate = b->accumulate};
    const int64_t listed = p->packs_left ? count : TD_MIN(count + TILE_ROWS, p->rows - first);
    list_offsets(&p->left.rows, first, listed, rows);
    if (p->packs_left) {
        pack(packed, left, b->left_columns, b->depth, rows, count);
        for (int64_t i = 0; i < count; i++)
            rows[i] = i;
        left = packed;
        t.left_columns = b->packed_columns;
    }
    for (int64_t row = 0; row < count; row += TILE_ROWS) {
        t.rows = TD_MIN(TILE_ROWS, count - row);
        for (int64_t r = 0; r < TILE_ROWS; r++)
            t.left[r] = left + rows[row + TD_MIN(r, t.rows - 1)];
        for (int64_t column = 0; column < b->columns; column += PANEL) {
            t.columns = TD_MIN(PANEL, b->columns - column);
            t.panel = b->panels + column * b->depth;
            t.bias = b->bias ? b->bias + column : NULL;
            t.out = p->out + (first + row) * p->out_step + b->first_column + column;
            for (int64_t i = 0; i < 2; i++) {
                int64_t next = row + TILE_ROWS + (column / PANEL * 2 + i) % TILE_ROWS;
                t.ahead[i] = left + rows[TD_MIN(next, listed - 1)];
            }
            multiply_tile(&t);
        }
    }
}

static void multiply(const td_panel_product *p)
{
    block b;
    int64_t rows[BLOCK_DEPTH], columns[BLOCK_COLUMNS];
    for (int64_t k = 0; p->packs_left && k < BLOCK_DEPTH; k++)
        b.packed_columns[k] = k * PANEL;
    for (b.first_column = 0; b.first_column < p->columns; b.first_column += BLOCK_COLUMNS) {
        b.columns = TD_MIN(BLOCK_COLUMNS, p->columns - b.first_column);
        list_offsets(&p->right.columns, b.first_column, b.columns, columns);
        for (int64_t k = 0; k < p->depth; k += BLOCK_DEPTH) {
            b.depth = TD_MIN(BLOCK_DEPTH, p->depth - k);
            b.accumulate = p->accumulate || k > 0;
            b.bias = p->bias && k == 0 ? p->bias + b.first_column : NULL;
            list_offsets(&p->right.rows, k, b.depth, rows);
            list_offsets(&p->left.columns, k, b.depth, b.left_columns);
            pack(b.panels, p->right.data, rows, b.depth, columns, b.columns);
            for (int64_t row = 0; row < p->rows; row += BLOCK_ROWS)
                multiply_rows(p, &b, row, TD_MIN(BLOCK_ROWS, p->rows - row));
        }
    }
}

static void scatter(const td_spaced_matrix *to, const float *from, int64_t rows, int64_t columns)
{
    for (int64_t column = 0; column < columns; column += LANES) {
        const int64_t width = TD_MIN(LANES, columns - column);
        int64_t down[LANES] = {0}, across[LANES] = {0};
        list_offsets(&to->columns, column, width, across);
        for (int64_t row = 0; row < rows; row += LANES) {
            const int64_t height = TD_MIN(LANES, rows - row);
            const float *corner = from + row * columns + column;
            list_offsets(&to->rows, row, height, down);
            if (height == LANES && width == LANES && is_run(down, LANES)) {
                T square[LANES];
                UNROLLED(i, LANES)
                square[i] = LOAD(corner + i * columns);
                transpose(square);
                UNROLLED(j, LANES)
                STORE(to->data + across[j] + down[0], square[j]);
                continue;
            }
            for (int64_t j = 0; j < width; j++)
                for (int64_t i = 0; i < height; i++)
                    to->data[across[j] + down[i]] = corner[i * columns + j];
        }
    }
}

const td_panel_loops TD_SIMD(td_panel_loops) = {multiply, scatter};
