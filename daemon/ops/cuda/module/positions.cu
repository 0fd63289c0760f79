/* Kernels about positions: generators, indexing and masks. Indices were checked beforehand. */
#include "daemon/ops/cuda/module/elements.cuh"

static __device__ __noinline__ void store_generated(void *out, int64_t dtype, int64_t at,
                                                    bool whole, td_generated value)
{
    if (whole)
        store(out, dtype, at, value.integer);
    else
        store(out, dtype, at, value.real);
}

TD_KERNEL(sequence, sequence)
{
    TD_THREADS_OVER(at, job.sequence.count)
        store_generated(job.out, job.dtype, at, job.sequence.whole,
                        td_sequence_at(&job.sequence, at));
}

TD_RUNNER(sequence, sequence)
{
    return launch(gpu, sequence, job.sequence.count, job, err);
}

TD_KERNEL(draw, draw)
{
    TD_THREADS_OVER(number, (job.count + 1) / 2) {
        td_generated pair[2];
        td_draw_pair(&job.draw, number, pair);
        store_generated(job.out, job.dtype, 2 * number, job.draw.whole, pair[0]);
        if (2 * number + 1 < job.count)
            store_generated(job.out, job.dtype, 2 * number + 1, job.draw.whole, pair[1]);
    }
}

TD_RUNNER(draw, draw)
{
    return launch(gpu, draw, (job.count + 1) / 2, job, err);
}

TD_KERNEL(take, along)
{
    TD_THREADS_OVER(at, job.space.count) {
        int64_t index = ((const int64_t *)job.index.data)[offset_of(job.space, job.index, at)];
        int64_t from = offset_of(job.space, job.indexed, at) + index * job.stride;
        store(job.dense.data, job.dense.dtype, offset_of(job.space, job.dense, at),
              load<int64_t>(job.indexed.data, job.indexed.dtype, from));
    }
}

TD_RUNNER(take, along)
{
    return launch(gpu, take, job.space.count, job, err);
}

TD_KERNEL(take_blocks, blocks)
{
    TD_THREADS_OVER(at, job.count) {
        int64_t from = job.index[at / job.length] * job.length + at % job.length;
        job.out[at] = load_quantized(job.blocks, job.dtype, from);
    }
}

TD_RUNNER(take_blocks, blocks)
{
    return launch(gpu, take_blocks, job.count, job, err);
}

/* In sorted order, the first of each run of equal indices does the whole run. */
template <class T> TD_KERNEL(put, along)
{
    const int64_t length = job.space.shape[job.dim];
    int64_t inner = 1;
    for (int64_t d = job.dim + 1; d < job.space.rank; d++)
        inner *= job.space.shape[d];
    TD_THREADS_OVER(at, job.space.count) {
        int64_t rank = at / inner % length;
        const int64_t line = at - rank * inner, dense = offset_of(job.space, job.dense, line);
        const auto *order = (const int64_t *)job.order.data + offset_of(job.space, job.order, line);
        const auto *indices =
            (const int64_t *)job.index.data + offset_of(job.space, job.index, line);
        auto position = [&](int64_t r) { return order[r * job.order.strides[job.dim]]; };
        auto index = [&](int64_t r) { return indices[position(r) * job.index.strides[job.dim]]; };
        const int64_t own = index(rank);
        if (rank > 0 && index(rank - 1) == own)
            continue;
        const int64_t to = offset_of(job.space, job.indexed, line) + own * job.stride;
        T total = job.join == TD_NO_FORMULA ? 0 : ((const T *)job.indexed.data)[to];
        for (; rank < length && index(rank) == own; rank++) {
            T value = load<T>(job.dense.data, job.dense.dtype,
                              dense + position(rank) * job.dense.strides[job.dim]);
            total = job.join == TD_NO_FORMULA ? value : join(job.join, total, value);
        }
        store(job.indexed.data, job.indexed.dtype, to, total);
    }
}

TD_RUNNER(put, along)
{
    return launch(gpu, TD_FOR_ANY(put), job.space.count, job, err);
}

TD_KERNEL(positions, positions)
{
    TD_THREADS_OVER(at, job.space.count) {
        int64_t before = at ? job.counts[at - 1] : 0, rest = at;
        if (job.counts[at] == before)
            continue;
        for (int64_t d = job.space.rank; d-- > 0; rest /= job.space.shape[d])
            job.out[before * job.space.rank + d] = rest % job.space.shape[d];
    }
}

TD_RUNNER(positions, positions)
{
    return launch(gpu, positions, job.space.count, job, err);
}
