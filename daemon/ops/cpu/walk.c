/* Walking strided tensors in row-major order. */
#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/poll.h"

enum {
    TILE = 64,
    DENSE = 4, /* a stride below this uses cache lines well */
    LONG = 16,
    LARGE = 1 << 14, /* smaller tensors stay in the cache, in whatever order they are read */
};

static int64_t stride_in(const td_tensor *tensor, int rank, int dim)
{
    int own = dim - (rank - tensor->rank);
    return own < 0 || tensor->shape[own] == 1 ? 0 : tensor->strides[own];
}

/* Opens streams that share one shape: a dimension merges only where it can in all of them. */
static void open_together(size_t count, td_stream *streams, const td_tensor *const *tensors,
                          int rank, const int64_t *shape)
{
    int used = 0;
    for (int d = 0; d < rank; d++) {
        if (shape[d] == 1)
            continue;
        bool merges = used > 0;
        for (size_t i = 0; i < count && merges; i++)
            merges = streams[i].strides[used - 1] == stride_in(tensors[i], rank, d) * shape[d];
        used += !merges;
        for (size_t i = 0; i < count; i++) {
            streams[i].shape[used - 1] = shape[d] * (merges ? streams[i].shape[used - 1] : 1);
            streams[i].strides[used - 1] = stride_in(tensors[i], rank, d);
        }
    }
    for (size_t i = 0; i < count; i++) {
        streams[i].data = tensors[i]->data;
        streams[i].dtype = tensors[i]->dtype;
        streams[i].rank = TD_MAX(used, 1);
        if (used == 0) {
            streams[i].shape[0] = 1;
            streams[i].strides[0] = 0;
        }
    }
}

void td_stream_open(td_stream *stream, const td_tensor *tensor, int rank, const int64_t *shape)
{
    open_together(1, stream, &tensor, rank, shape);
}

static void locate(const td_stream *stream, int64_t position, int64_t *index)
{
    for (int d = stream->rank - 1; d > 0; d--) {
        index[d] = position % stream->shape[d];
        position /= stream->shape[d];
    }
    index[0] = position;
}

static const char *address(const td_stream *stream, const int64_t *index)
{
    int64_t offset = 0;
    for (int d = 0; d < stream->rank; d++)
        offset += index[d] * stream->strides[d];
    return stream->data + offset * (int64_t)td_dtype_size(stream->dtype);
}

static void next_row(const td_stream *stream, int64_t *index)
{
    int d = stream->rank - 1;
    index[d] = 0;
    while (d-- > 0 && ++index[d] == stream->shape[d])
        index[d] = 0;
}

const void *td_stream_read(const td_stream *stream, int64_t start, int64_t count, td_dtype dtype,
                           void *buffer)
{
    if (count == 0)
        return buffer;
    int last = stream->rank - 1;
    int64_t step = stream->strides[last];
    if (last == 0 && step == 1 && dtype == stream->dtype)
        return stream->data + (size_t)start * td_dtype_size(dtype);
    int64_t index[TD_MAX_RANK] = {0};
    locate(stream, start, index);
    if (dtype == stream->dtype && step == 1 && count <= stream->shape[last] - index[last])
        return address(stream, index);
    for (int64_t done = 0; done < count; next_row(stream, index)) {
        int64_t run = TD_MIN(count - done, stream->shape[last] - index[last]);
        td_convert(run, (char *)buffer + done * (int64_t)td_dtype_size(dtype), dtype, 1,
                   address(stream, index), stream->dtype, step);
        done += run;
    }
    return buffer;
}

typedef struct walk {
    size_t count;
    td_stream streams[TD_MAX_WALKED];
    td_run *run;
    void *context;
} walk;

static void walk_piece(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const walk *w = context;
    const td_stream *first = &w->streams[0];
    int last = first->rank - 1;
    int64_t index[TD_MAX_RANK] = {0};
    for (locate(first, begin, index); begin < end; next_row(first, index)) {
        char *data[TD_MAX_WALKED];
        int64_t steps[TD_MAX_WALKED];
        for (size_t i = 0; i < w->count; i++) {
            data[i] = (char *)address(&w->streams[i], index);
            steps[i] = w->streams[i].strides[last];
        }
        int64_t run = TD_MIN(end - begin, first->shape[last] - index[last]);
        w->run(w->context, run, data, steps);
        begin += run;
    }
}

void td_walk(td_runtime *runtime, size_t count, td_tensor *const *tensors, bool parallel,
             td_run *run, void *context)
{
    const td_tensor *first = tensors[0];
    if (first->count == 0)
        return;
    walk w = {.count = count, .run = run, .context = context};
    open_together(count, w.streams, (const td_tensor *const *)tensors, first->rank, first->shape);
    if (parallel) {
        td_parallel_for(runtime, first->count, td_grain(1), walk_piece, &w);
        return;
    }
    td_poll poll = {runtime};
    for (int64_t at = 0, stop = 0; at < (stop = td_poll_until(&poll, at, first->count)); at = stop)
        walk_piece(&w, at, stop, 0);
}

static void copy_run(void *context, int64_t count, char *const *data, const int64_t *steps)
{
    td_tensor *const *tensors = context;
    td_convert(count, data[0], tensors[0]->dtype, steps[0], data[1], tensors[1]->dtype, steps[1]);
}

/* The dimension that lies densely in memory, if it is long, and the last one is long but sparse.
 * Row-major order then uses one element of each cache line at a time. Otherwise -1. */
static int crosswise_dim(const td_tensor *tensor)
{
    int last = tensor->rank - 1;
    if (tensor->count < LARGE || tensor->shape[last] < LONG || tensor->strides[last] < LONG)
        return -1;
    for (int d = 0; d < last; d++)
        if (tensor->strides[d] > 0 && tensor->strides[d] < DENSE && tensor->shape[d] >= LONG)
            return d;
    return -1;
}

bool td_is_large_transpose(const td_tensor *tensor)
{
    return crosswise_dim(tensor) >= 0;
}

/* A copy in square tiles, which are read along `dim` and written along the last dimension. */
typedef struct tiling {
    const td_tensor *target, *source;
    int dim;
    int64_t tiles[TD_MAX_RANK];
} tiling;

static void copy_tiles(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const tiling *t = context;
    const td_tensor *target = t->target;
    const td_tensor *source = t->source;
    int last = source->rank - 1;
    int64_t from_size = (int64_t)td_dtype_size(source->dtype);
    int64_t to_size = (int64_t)td_dtype_size(target->dtype);
    _Alignas(64) char tile[sizeof(int64_t) * TILE * TILE];
    for (int64_t item = begin; item < end; item++) {
        const char *from = source->data;
        char *to = target->data;
        int64_t first[TD_MAX_RANK] = {0};
        int64_t rest = item;
        for (int d = last; d >= 0; rest /= t->tiles[d--]) {
            first[d] = rest % t->tiles[d] * (d == last || d == t->dim ? TILE : 1);
            from += first[d] * source->strides[d] * from_size;
            to += first[d] * target->strides[d] * to_size;
        }
        int64_t rows = TD_MIN(TILE, source->shape[t->dim] - first[t->dim]);
        int64_t columns = TD_MIN(TILE, source->shape[last] - first[last]);
        for (int64_t i = 0; i < columns; i++)
            td_convert(rows, tile + i * TILE * to_size, target->dtype, 1,
                       from + i * source->strides[last] * from_size, source->dtype,
                       source->strides[t->dim]);
        for (int64_t i = 0; i < rows; i++)
            td_convert(columns, to + i * target->strides[t->dim] * to_size, target->dtype,
                       target->strides[last], tile + i * to_size, target->dtype, TILE);
    }
}

void td_cpu_copy(td_runtime *runtime, td_tensor *target, td_tensor *source)
{
    int dim = td_tensor_same_shape(target, source) ? crosswise_dim(source) : -1;
    if (dim < 0) {
        td_tensor *tensors[] = {target, source};
        td_walk(runtime, 2, tensors, true, copy_run, (void *)tensors);
        return;
    }
    tiling t = {target, source, dim};
    int64_t count = 1;
    for (int d = 0; d < source->rank; d++) {
        t.tiles[d] = (source->shape[d] - 1) / (d == dim || d == source->rank - 1 ? TILE : 1) + 1;
        count *= t.tiles[d];
    }
    td_parallel_for(runtime, count, td_grain(source->count / count), copy_tiles, &t);
}
