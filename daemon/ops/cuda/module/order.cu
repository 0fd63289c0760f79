/* Stable sorting of rows: short ones by counting, and long ones with CUB's radix sort. */
#include <cub/device/device_radix_sort.cuh>

#include "daemon/ops/cuda/module/elements.cuh"
#include "daemon/ops/shapes/keys.h"

static __device__ __noinline__ uint64_t key_at(const td_cuda_order_job &job, int64_t at)
{
    uint64_t key = job.floating ? td_real_key(load<double>(job.in, job.dtype, at))
                                : td_whole_key(load<int64_t>(job.in, job.dtype, at));
    return job.descending ? ~key : key;
}

/* An element's place is the number of those that go before it. */
TD_KERNEL(count_before, order)
{
    TD_THREADS_OVER(at, job.rows * job.length) {
        const int64_t row = at / job.length, first = row * job.length;
        const uint64_t own = key_at(job, at);
        int64_t before = 0;
        for (int64_t other = first; other < first + job.length && before < job.kept; other++) {
            uint64_t key = key_at(job, other);
            before += key < own || (key == own && other < at);
        }
        if (before < job.kept)
            job.out[row * job.kept + before] = at - first;
    }
}

/* All rows are sorted as one, by value, and then stably by row. */
struct td_cuda_sort_job {
    td_cuda_order_job order;
    uint64_t *keys;
    int64_t *positions;
};

TD_KERNEL(key_by_value, sort)
{
    TD_THREADS_OVER(at, job.order.rows * job.order.length) {
        job.keys[at] = key_at(job.order, at);
        job.positions[at] = at;
    }
}

TD_KERNEL(key_by_row, sort)
{
    TD_THREADS_OVER(at, job.order.rows * job.order.length)
        job.keys[at] = (uint64_t)(job.positions[at] / job.order.length);
}

TD_KERNEL(keep_first, sort)
{
    const td_cuda_order_job &order = job.order;
    TD_THREADS_OVER(at, order.rows * order.kept)
        order.out[at] =
            job.positions[at / order.kept * order.length + at % order.kept] % order.length;
}

static td_status radix_sort(td_gpu *gpu, cub::DoubleBuffer<uint64_t> &keys,
                            cub::DoubleBuffer<int64_t> &positions, int64_t count, int bits,
                            td_error *err)
{
    size_t bytes = 0;
    void *room = nullptr;
    TD_CUDA_TRY(cub::DeviceRadixSort::SortPairs, room, bytes, keys, positions, count, 0, bits,
                gpu->stream);
    TD_TRY(td_cuda_allocate(gpu, TD_MAX(bytes, 1), &room, err));
    cudaError_t result =
        cub::DeviceRadixSort::SortPairs(room, bytes, keys, positions, count, 0, bits, gpu->stream);
    (void)cudaFreeAsync(room, gpu->stream);
    return td_cuda_check(result, "sorting", err);
}

TD_RUNNER(order, order)
{
    const int64_t count = job.rows * job.length;
    if (job.length <= TD_CUDA_SHORT_SORT)
        return launch(gpu, count_before, count, job, err);
    cub::DoubleBuffer<uint64_t> keys((uint64_t *)job.scratch, (uint64_t *)job.scratch + count);
    cub::DoubleBuffer<int64_t> positions(job.scratch + 2 * count, job.scratch + 3 * count);
    auto now = [&] { return td_cuda_sort_job{job, keys.Current(), positions.Current()}; };
    (void)cudaGetLastError(); /* CUB would report an old one */
    TD_TRY(launch(gpu, key_by_value, count, now(), err));
    TD_TRY(radix_sort(gpu, keys, positions, count, 64, err));
    if (job.rows > 1) {
        TD_TRY(launch(gpu, key_by_row, count, now(), err));
        TD_TRY(radix_sort(gpu, keys, positions, count, 64 - __builtin_clzll(job.rows - 1), err));
    }
    return launch(gpu, keep_first, job.rows * job.kept, now(), err);
}
