/* Stands in for CUB's radix sort: stable, on some bits, and leaving its result in either buffer. */
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <vector>

namespace cub
{
template <class T> struct DoubleBuffer {
    T *buffers[2];
    int selector = 0;
    DoubleBuffer(T *current, T *other) : buffers{current, other}
    {
    }
    T *Current()
    {
        return buffers[selector];
    }
    T *reach(int which, int64_t count) const
    {
        return (T *)emulator::reach(buffers[which], count * sizeof(T));
    }
};

struct DeviceRadixSort {
    static cudaError_t SortPairs(void *room, size_t &bytes, DoubleBuffer<uint64_t> &keys,
                                 DoubleBuffer<int64_t> &values, int64_t count, int begin, int end,
                                 cudaStream_t stream)
    {
        bytes = 1024;
        if (!room)
            return cudaSuccess;
        emulator::require(begin == 0 && end > 0 && end <= 64, "the bits to sort by are wrong");
        emulator::enqueue(stream, [=] {
            emulator::reach(room, bytes);
            const uint64_t *key = keys.reach(keys.selector, count), mask = ~0ULL >> (64 - end);
            const int64_t *value = values.reach(values.selector, count);
            uint64_t *sorted_key = keys.reach(!keys.selector, count);
            int64_t *order = values.reach(!values.selector, count);
            for (int64_t i = 0; i < count; i++)
                order[i] = i;
            std::stable_sort(order, order + count, [&](int64_t a, int64_t b) {
                return (key[a] & mask) < (key[b] & mask);
            });
            for (int64_t i = 0; i < count; i++) {
                sorted_key[i] = key[order[i]];
                order[i] = value[order[i]];
            }
        });
        keys.selector ^= 1;
        values.selector ^= 1;
        return cudaSuccess;
    }
};
} // namespace cub
