#include "client/model/weights/stream.h"

#include <inttypes.h>
#include <string.h>

#include "client/formats/bytes.h"
#include "client/formats/number.h"
#include "common/excerpt.h"
#include "common/memory.h"

enum {
    WINDOW_BYTES = 64 << 10,
    WINDOW_ELEMENTS = WINDOW_BYTES / sizeof(double),
};

struct td_weight_stream {
    const td_model *model;
    const td_archive *archive;
    const td_weight_origin **order;
    size_t next;

    /* The current weight. Its stored bytes are in `input`, unless it is supplied. */
    const td_weight_origin *origin;
    td_dtype stored, kept;
    td_input *input;
    uint64_t unread;

    /* A member whose checksum was right, and its contents, which `holder` keeps open. */
    const td_pt2_member *checked;
    td_region contents;
    td_input *holder;

    uint8_t window[WINDOW_BYTES];
    /* Elements that are converted and not yet delivered. A read may end inside a block. */
    uint8_t staged[WINDOW_BYTES];
    size_t staged_start, staged_stop;
};

/* A reader moves only forwards, and the views of one member share the work of checking it. */
static int compare_origins(const void *left, const void *right)
{
    const td_weight_origin *a = *(const td_weight_origin *const *)left;
    const td_weight_origin *b = *(const td_weight_origin *const *)right;
    uint64_t keys[][2] = {
        {(uintptr_t)a->supplied.reader, (uintptr_t)b->supplied.reader},
        {a->supplied.index, b->supplied.index},
        {(uintptr_t)a->export, (uintptr_t)b->export},
        {a->tensor->storage ? a->tensor->storage->record.offset : 0,
         b->tensor->storage ? b->tensor->storage->record.offset : 0},
        {(uintptr_t)a, (uintptr_t)b},
    };
    for (size_t i = 0; i < TD_COUNT(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

td_weight_stream *td_weight_stream_new(const td_model *model, const td_archive *archive)
{
    size_t count = model->program->n_weights;
    td_weight_stream *stream = TD_NEW(td_weight_stream);
    stream->model = model;
    stream->archive = archive;
    stream->order = TD_NEW_ARRAY(const td_weight_origin *, count);
    for (size_t i = 0; i < count; i++)
        stream->order[i] = &archive->origins[i];
    qsort(stream->order, count, sizeof(void *), compare_origins);
    return stream;
}

void td_weight_stream_cleanup(td_weight_stream **stream)
{
    td_input_free((*stream)->input);
    td_input_free((*stream)->holder);
    free((*stream)->order);
    free(*stream);
}

static bool is_contiguous(const td_export_tensor *tensor)
{
    int64_t stride = 1;
    for (size_t i = tensor->info.rank; i-- > 0; stride *= tensor->info.shape[i])
        if (tensor->info.shape[i] > 1 && tensor->strides[i] != stride)
            return false;
    return true;
}

/* Reads all of a member once, so that its parts can then be read in any order. */
static td_status check_member(td_weight_stream *stream, td_error *err)
{
    const td_pt2_member *member = stream->origin->tensor->storage;
    const td_zip_record *record = &member->record;
    td_region file = stream->origin->export->members.region;
    if (stream->checked == member)
        return TD_OK;
    td_input_free(TD_TAKE(stream->holder));
    TD_TRY(td_zip_open(file, record, &stream->holder, err));
    if (record->fields.method == TD_ZIP_STORED) {
        TD_TRY(td_zip_locate(file, record, &stream->contents, err));
        TD_TRY(td_input_skip(stream->holder, record->size, err));
    } else {
        TD_TRY(td_input_take_region(stream->holder, record->size, &stream->contents, err));
    }
    TD_TRY(td_input_expect_end(stream->holder, err));
    if (stream->contents.size != record->size)
        return td_zip_damaged("a member does not have the size that the directory says", err);
    stream->checked = member;
    return TD_OK;
}

typedef struct axis {
    int64_t size, from, to; /* the strides, in the member and in the copy */
    int64_t index;
} axis;

static int compare_axes(const void *left, const void *right)
{
    const axis *a = left, *b = right;
    return (a->from > b->from) - (a->from < b->from);
}

/* Visits the elements in the order in which they are stored, so that one window serves many. */
static td_status gather(td_weight_stream *stream, char *rows, td_error *err)
{
    const td_export_tensor *tensor = stream->origin->tensor;
    size_t rank = tensor->info.rank, width = td_dtype_size(tensor->info.dtype);
    axis axes[TD_MAX_RANK];
    int64_t count = 1, from = tensor->offset, to = 0, start = 0, stop = 0;
    for (size_t i = rank; i-- > 0; count *= tensor->info.shape[i])
        axes[i] = (axis){tensor->info.shape[i], tensor->strides[i], count};
    qsort(axes, rank, sizeof *axes, compare_axes);
    for (; count > 0; count--) {
        if (from < start || from >= stop) {
            start = from;
            stop = from + TD_MIN(tensor->end - from, (int64_t)(WINDOW_BYTES / width));
            TD_TRY(td_region_read(stream->contents, (uint64_t)start * width, stream->window,
                                  (size_t)(stop - start) * width, err));
        }
        memcpy(rows + (size_t)to * width, stream->window + (size_t)(from - start) * width, width);
        for (axis *a = axes; a < axes + rank; a++) {
            int64_t steps = a->index + 1 < a->size ? 1 : -a->index;
            a->index += steps;
            from += steps * a->from;
            to += steps * a->to;
            if (steps == 1)
                break;
        }
    }
    return TD_OK;
}

static td_status open_stored(td_weight_stream *stream, td_error *err)
{
    const td_export_tensor *tensor = stream->origin->tensor;
    uint64_t bytes = tensor->info.bytes;
    if (is_contiguous(tensor) && bytes == tensor->storage->record.size)
        return td_zip_open(stream->origin->export->members.region, &tensor->storage->record,
                           &stream->input, err);
    TD_TRY(check_member(stream, err));
    if (is_contiguous(tensor)) {
        uint64_t before = (uint64_t)tensor->offset * td_dtype_size(tensor->info.dtype);
        stream->input = td_input_of_region(
            (td_region){stream->contents.fd, stream->contents.offset + before, bytes});
        return TD_OK;
    }
    char *rows = malloc(bytes);
    if (!rows)
        return td_fail(err, TD_LIMIT, "no memory to reorder its %" PRIu64 " bytes", bytes);
    stream->input = td_input_take_memory(rows, bytes);
    return gather(stream, rows, err);
}

static td_status blame(const td_weight_stream *stream, td_error *err)
{
    const td_weight_origin *origin = stream->origin;
    td_error_prefix(err, "tensor '%s'", td_excerpt_of_name(origin->tensor->info.name).text);
    return origin->supplied.reader ? err->status : td_error_prefix(err, "%s", origin->export->path);
}

td_status td_weight_stream_next(td_weight_stream *stream, uint32_t *weight, td_array_info *info,
                                td_error *err)
{
    const td_weight_origin *origin = stream->origin = stream->order[stream->next++];
    *weight = (uint32_t)(origin - stream->archive->origins);
    *info = origin->tensor->info;
    td_input_free(TD_TAKE(stream->input));
    if (origin->supplied.reader)
        TD_TRY(td_reader_select(origin->supplied.reader, origin->supplied.index, info, err));
    else if (info->bytes > 0 && open_stored(stream, err) != TD_OK)
        return blame(stream, err);
    stream->unread = info->bytes;
    stream->staged_start = stream->staged_stop;
    stream->stored = info->dtype;
    stream->kept = info->dtype = td_dtype_find(stream->model->program->weights[*weight]->dtype);
    return td_shape_bytes(info->dtype, info->rank, info->shape, &info->bytes, err);
}

static td_status read_stored(td_weight_stream *stream, void *buffer, size_t size, td_error *err)
{
    const td_weight_origin *origin = stream->origin;
    stream->unread -= size;
    if (origin->supplied.reader)
        return td_reader_read(origin->supplied.reader, buffer, size, err);
    if (td_input_read(stream->input, buffer, size, err) != TD_OK ||
        (stream->unread == 0 && td_input_expect_end(stream->input, err) != TD_OK))
        return blame(stream, err);
    size_t width = td_dtype_size(stream->stored);
    if (origin->export->big_endian)
        td_swap_bytes(buffer, size / width, width);
    return TD_OK;
}

static td_status stage(td_weight_stream *stream, td_error *err)
{
    const td_dtype_traits *stored = td_traits(stream->stored);
    size_t size = TD_MIN(stream->unread, td_dtype_bytes(stream->stored, WINDOW_ELEMENTS));
    size_t count = size / stored->block_bytes * stored->block_size;
    assert(count > 0);
    TD_TRY(read_stored(stream, stream->window, size, err));
    if (td_elements_convert(stream->window, stream->stored, false, stream->staged, stream->kept,
                            count, err) != TD_OK)
        return blame(stream, err);
    stream->staged_start = 0;
    stream->staged_stop = td_dtype_bytes(stream->kept, count);
    return TD_OK;
}

td_status td_weight_stream_read(td_weight_stream *stream, void *buffer, size_t size, td_error *err)
{
    /* A bool may be stored as any byte, and the worker wants 0 or 1. */
    if (stream->stored == stream->kept && stream->kept != TD_BOOL)
        return read_stored(stream, buffer, size, err);
    while (size > 0) {
        if (stream->staged_start == stream->staged_stop)
            TD_TRY(stage(stream, err));
        size_t part = TD_MIN(size, stream->staged_stop - stream->staged_start);
        buffer = mempcpy(buffer, stream->staged + stream->staged_start, part);
        stream->staged_start += part;
        size -= part;
    }
    return TD_OK;
}
