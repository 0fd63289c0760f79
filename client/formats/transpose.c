#include "client/formats/transpose.h"

#include <string.h>

#include "client/formats/system.h"
#include "common/memory.h"

typedef struct box {
    size_t rank;
    int64_t size[TD_MAX_RANK];
} box;

typedef struct transposition {
    box whole, tile; /* the tiles at the far edges may be smaller */
    size_t element_size;
    td_region from;
    int to;
    char *columns, *rows; /* one tile, in each order */
} transposition;

/* Which dimension varies the `i`th fastest. */
static size_t axis(const box *shape, bool column_major, size_t i)
{
    return column_major ? i : shape->rank - 1 - i;
}

static uint64_t volume(const box *shape)
{
    uint64_t count = 1;
    for (size_t i = 0; i < shape->rank; i++)
        count *= (uint64_t)shape->size[i];
    return count;
}

/* Moves `place` on like an odometer whose `fixed` fastest wheels stand still. */
static bool advance(int64_t *place, const box *shape, const box *step, bool column_major,
                    size_t fixed)
{
    for (size_t i = fixed; i < shape->rank; i++) {
        size_t dim = axis(shape, column_major, i);
        place[dim] += step ? step->size[dim] : 1;
        if (place[dim] < shape->size[dim])
            return true;
        place[dim] = 0;
    }
    return false;
}

/* Lengthens the tile's runs in the source and in the target by turns, since each run costs a
 * system call. */
static box choose_tile(const box *whole, uint64_t most)
{
    box tile = {whole->rank};
    for (size_t i = 0; i < tile.rank; i++)
        tile.size[i] = 1;
    for (bool column_major = true; volume(&tile) * 2 <= most; column_major = !column_major) {
        size_t i = 0;
        size_t dim = axis(whole, column_major, 0);
        while (tile.size[dim] == whole->size[dim] && ++i < tile.rank)
            dim = axis(whole, column_major, i);
        if (i == tile.rank)
            break;
        tile.size[dim] = TD_MIN(tile.size[dim] * 2, whole->size[dim]);
    }
    return tile;
}

static void reorder(const char *columns, const box *shape, size_t element_size, char *rows)
{
    size_t strides[TD_MAX_RANK] = {element_size};
    for (size_t i = 1; i < shape->rank; i++)
        strides[i] = strides[i - 1] * (size_t)shape->size[i - 1];
    size_t last = shape->rank - 1;
    int64_t place[TD_MAX_RANK] = {0};
    do {
        const char *from = columns;
        for (size_t i = 0; i < last; i++)
            from += (size_t)place[i] * strides[i];
        for (int64_t i = 0; i < shape->size[last]; i++, rows += element_size)
            memcpy(rows, from + (size_t)i * strides[last], element_size);
    } while (advance(place, shape, NULL, false, 1));
}

/* Reads a tile from the source if `column_major`, and otherwise writes it to the target. */
static td_status move_tile(const transposition *work, const int64_t *corner, const box *tile,
                           bool column_major, td_error *err)
{
    const box *whole = &work->whole;
    size_t run = work->element_size;
    size_t joined = 0;
    for (bool full = true; full && joined < tile->rank; joined++) {
        size_t dim = axis(whole, column_major, joined);
        run *= (size_t)tile->size[dim];
        full = tile->size[dim] == whole->size[dim];
    }
    int64_t place[TD_MAX_RANK] = {0};
    size_t done = 0;
    do {
        int64_t offset = 0;
        for (size_t i = 0; i < tile->rank; i++) {
            size_t dim = axis(whole, !column_major, i);
            offset = offset * whole->size[dim] + corner[dim] + place[dim];
        }
        offset *= (int64_t)work->element_size;
        TD_TRY(column_major
                   ? td_region_read(work->from, (uint64_t)offset, work->columns + done, run, err)
                   : td_system_write(work->to, offset, work->rows + done, run, err));
        done += run;
    } while (advance(place, tile, NULL, column_major, joined));
    return TD_OK;
}

static td_status move_tiles(const transposition *work, td_error *err)
{
    int64_t corner[TD_MAX_RANK] = {0};
    do {
        box tile = work->tile;
        for (size_t i = 0; i < tile.rank; i++)
            tile.size[i] = TD_MIN(tile.size[i], work->whole.size[i] - corner[i]);
        TD_TRY(move_tile(work, corner, &tile, true, err));
        reorder(work->columns, &tile, work->element_size, work->rows);
        TD_TRY(move_tile(work, corner, &tile, false, err));
    } while (advance(corner, &work->whole, &work->tile, false, 0));
    return TD_OK;
}

td_status td_transpose(td_input *input, const td_array_info *info, size_t tile_bytes,
                       td_input **rows, td_error *err)
{
    size_t size = TD_MIN(tile_bytes, info->bytes);
    TD_AUTO_FREE char *in = malloc(size);
    TD_AUTO_FREE char *out = malloc(size);
    if (!in || !out)
        return td_fail(err, TD_LIMIT, "no memory to reorder %zu bytes", size);
    transposition work = {
        {info->rank}, .element_size = td_dtype_size(info->dtype), .columns = in, out};
    memcpy(work.whole.size, info->shape, sizeof info->shape);
    if (size == info->bytes) {
        TD_TRY(td_input_read(input, in, size, err));
        reorder(in, &work.whole, work.element_size, out);
        *rows = td_input_take_memory(TD_TAKE(out), size);
        return TD_OK;
    }

    TD_TRY(td_input_take_region(input, info->bytes, &work.from, err));
    TD_TRY(td_input_skip(input, info->bytes - work.from.size, err)); /* fails if any are missing */
    TD_TRY(td_system_scratch(&work.to, err));
    *rows = td_input_take_file(work.to, info->bytes);
    work.tile = choose_tile(&work.whole, size / work.element_size);
    td_status status = move_tiles(&work, err);
    if (status != TD_OK)
        td_input_free(TD_TAKE(*rows));
    return status;
}
