#include "client/formats/preview.h"

#include <string.h>

#include "client/formats/digits.h"
#include "common/memory.h"

enum {
    SHOWN_IN_FULL = 1000, /* elements */
    EDGE = 3,             /* items at each end of a dimension that is shortened */
    SIGNIFICANT_DIGITS = 6,
    LINE_WIDTH = 80,
};

typedef struct cell {
    uint64_t index; /* in the whole tensor */
    char text[TD_DIGITS_SIZE];
    int head, tail; /* how many characters stand before the point, and from it on */
} cell;

struct td_preview {
    td_array_info info;
    int64_t shown[TD_MAX_RANK]; /* how many items of each dimension */
    cell *cells;
    size_t count, filled;
    uint64_t seen;
    int head, tail; /* the widest */
};

/* Shows at most `most` items of each dimension, and returns how many elements that makes. */
static uint64_t shorten(td_preview *preview, int64_t most)
{
    uint64_t count = 1;
    for (size_t i = 0; i < preview->info.rank; i++) {
        preview->shown[i] = TD_MIN(preview->info.shape[i], most);
        count *= (uint64_t)preview->shown[i];
    }
    return count;
}

static uint64_t index_of_cell(const td_preview *preview, uint64_t number)
{
    uint64_t index = 0;
    uint64_t stride = 1;
    for (size_t i = preview->info.rank; i-- > 0;) {
        uint64_t shown = (uint64_t)preview->shown[i];
        uint64_t size = (uint64_t)preview->info.shape[i];
        uint64_t place = number % shown;
        index += stride * (place < shown / 2 ? place : size - shown + place);
        stride *= size;
        number /= shown;
    }
    return index;
}

td_preview *td_preview_new(const td_array_info *info)
{
    td_preview *preview = TD_NEW(td_preview);
    preview->info = *info;
    uint64_t count = shorten(preview, INT64_MAX);
    for (int64_t edge = EDGE; edge > 0 && count > SHOWN_IN_FULL; edge--)
        count = shorten(preview, 2 * edge);
    preview->count = count;
    preview->cells = TD_NEW_ARRAY(cell, count);
    for (size_t i = 0; i < count; i++)
        preview->cells[i].index = index_of_cell(preview, i);
    return preview;
}

void td_preview_free(td_preview *preview)
{
    if (preview)
        free(preview->cells);
    free(preview);
}

void td_preview_push(td_preview *preview, const void *elements, size_t count)
{
    td_dtype dtype = preview->info.dtype;
    int significant = preview->info.rank > 0 ? SIGNIFICANT_DIGITS : TD_DIGITS_SIZE;
    for (; preview->filled < preview->count; preview->filled++) {
        cell *next = &preview->cells[preview->filled];
        uint64_t place = next->index - preview->seen;
        if (place >= count)
            break;
        const char *element = (const char *)elements + place * td_dtype_size(dtype);
        int length = (int)td_digits_rounded(dtype, element, significant, next->text);
        next->head = dtype == TD_BOOL ? length : (int)strcspn(next->text, ".e");
        next->tail = length - next->head;
        preview->head = TD_MAX(preview->head, next->head);
        preview->tail = TD_MAX(preview->tail, next->tail);
    }
    preview->seen += count;
}

static bool gap_before(const td_preview *preview, size_t dim, int64_t place)
{
    return preview->shown[dim] < preview->info.shape[dim] && place == preview->shown[dim] / 2;
}

static const cell *print_row(const td_preview *preview, const cell *next, FILE *out)
{
    size_t dim = preview->info.rank - 1;
    int indent = (int)preview->info.rank;
    int width = preview->head + preview->tail + 2;
    int per_line = TD_MAX((LINE_WIDTH - indent) / width, 2 * EDGE);
    for (int64_t i = 0; i < preview->shown[dim]; i++, next++) {
        if (i > 0 && i % per_line == 0)
            fprintf(out, ",\n%*s", indent, "");
        else if (i > 0)
            fprintf(out, ",%*s ", preview->tail - next[-1].tail, "");
        fprintf(out, "%s%*s%s", gap_before(preview, dim, i) ? "..., " : "",
                preview->head - next->head, "", next->text);
    }
    return next;
}

static void print_break(const td_preview *preview, size_t dim, FILE *out)
{
    fprintf(out, "%s%*s", dim + 2 < preview->info.rank ? ",\n\n" : ",\n", (int)dim + 1, "");
}

static const cell *print_list(const td_preview *preview, size_t dim, const cell *next, FILE *out)
{
    fputc('[', out);
    if (dim + 1 == preview->info.rank)
        next = print_row(preview, next, out);
    for (int64_t i = 0; dim + 1 < preview->info.rank && i < preview->shown[dim]; i++) {
        if (i > 0)
            print_break(preview, dim, out);
        if (gap_before(preview, dim, i)) {
            fputs("...", out);
            print_break(preview, dim, out);
        }
        next = print_list(preview, dim + 1, next, out);
    }
    fputc(']', out);
    return next;
}

void td_preview_print(const td_preview *preview, FILE *out)
{
    if (preview->info.rank == 0)
        fputs(preview->cells[0].text, out);
    else
        print_list(preview, 0, preview->cells, out);
}
