/* Elements on the device. A kernel is compiled only for the three types that it computes in, and
 * converts as it reads and writes. All threads take the same branch, so that costs little. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <type_traits>

#include "common/blocks.h"
#include "daemon/ops/cuda/module/device.cuh"

template <class T> constexpr bool is_whole = std::is_integral<T>::value;

struct float16 {
    uint16_t bits;
};
struct bfloat16 {
    uint16_t bits;
};

template <class U> __device__ inline U widen(U x)
{
    return x;
}
__device__ inline float widen(float16 x)
{
    return __half2float(__ushort_as_half(x.bits));
}
__device__ inline float widen(bfloat16 x)
{
    return __bfloat162float(__ushort_as_bfloat16(x.bits));
}

/* As cpu/conversions.c: NaN and values out of range become the lowest int32 or int64. */
template <class U, class T> __device__ inline U narrow(T x)
{
    if constexpr (std::is_same<U, float16>::value)
        return {__half_as_ushort(__float2half_rn((float)x))};
    else if constexpr (std::is_same<U, bfloat16>::value)
        return {__bfloat16_as_ushort(__float2bfloat16_rn((float)x))};
    else if constexpr (std::is_same<U, bool>::value)
        return x != 0;
    else if constexpr (is_whole<T> || !is_whole<U>)
        return (U)x;
    else if constexpr (std::is_same<U, int32_t>::value)
        return x >= (T)-0x1p31 && x < (T)0x1p31 ? (int32_t)x : INT32_MIN;
    else
        return (U)(x >= (T)-0x1p63 && x < (T)0x1p63 ? (int64_t)x : INT64_MIN);
}

/* Calls `use` with the address as one of the dtype's own type. */
template <class Use> __device__ __forceinline__ void typed(const void *data, int64_t dtype, Use use)
{
    switch ((td_dtype)dtype) {
#define AS(name, type)     \
    case name:             \
        use((type *)data); \
        break
        AS(TD_FLOAT32, float);
        AS(TD_FLOAT64, double);
        AS(TD_FLOAT16, float16);
        AS(TD_BFLOAT16, bfloat16);
        AS(TD_INT64, int64_t);
        AS(TD_INT32, int32_t);
        AS(TD_INT16, int16_t);
        AS(TD_INT8, int8_t);
        AS(TD_UINT8, uint8_t);
        AS(TD_BOOL, bool);
#undef AS
    /* There is no default, so that the compiler names a dtype that is missing. */
    case TD_Q8_0:
    case TD_Q4_0:
    case TD_NO_DTYPE:
    case TD_DTYPE_END:
        break;
    }
}

template <class T> __device__ __forceinline__ T load(const void *data, int64_t dtype, int64_t at)
{
    T value = 0;
    typed(data, dtype, [&](auto *elements) { value = narrow<T>(widen(elements[at])); });
    return value;
}

template <class T>
__device__ __forceinline__ void store(void *data, int64_t dtype, int64_t at, T value)
{
    typed(data, dtype, [&](auto *elements) {
        elements[at] = narrow<std::remove_pointer_t<decltype(elements)>>(value);
    });
}

/* The element at a row-major position of a q8_0 or q4_0 tensor. */
__device__ inline float load_quantized(const void *data, int64_t dtype, int64_t at)
{
    const int half = TD_BLOCK_ELEMENTS / 2, i = (int)(at % TD_BLOCK_ELEMENTS);
    auto scale_of = [](const uint8_t *bytes) {
        return widen(float16{(uint16_t)(bytes[0] | bytes[1] << 8)});
    };
    if (dtype == TD_Q8_0) {
        const td_q8_0_block &block = ((const td_q8_0_block *)data)[at / TD_BLOCK_ELEMENTS];
        return scale_of(block.scale) * (float)block.codes[i];
    }
    const td_q4_0_block &block = ((const td_q4_0_block *)data)[at / TD_BLOCK_ELEMENTS];
    int code = i < half ? block.codes[i] & 15 : block.codes[i - half] >> 4;
    return scale_of(block.scale) * (float)(code - 8);
}

/* Where a position in the first `rank` dimensions of a space lies in an operand. */
__device__ __forceinline__ int64_t offset_of(const td_cuda_space &space, int64_t rank,
                                             const td_cuda_operand &operand, int64_t position)
{
    int64_t offset = 0;
#pragma unroll 1
    for (int d = (int)rank - 1; d > 0; d--) {
        int64_t rest = (int64_t)((uint64_t)position / (uint64_t)space.shape[d]);
        offset += (position - rest * space.shape[d]) * operand.strides[d];
        position = rest;
    }
    return offset + position * operand.strides[0];
}

__device__ __forceinline__ int64_t offset_of(const td_cuda_space &space,
                                             const td_cuda_operand &operand, int64_t position)
{
    return offset_of(space, space.rank, operand, position);
}

/* ---- Joining. Integers wrap, and the extremes keep NaN. */

template <class T> __device__ inline T greater_of(T x, T y)
{
    return x >= y || x != x ? x : y;
}
template <class T> __device__ inline T lesser_of(T x, T y)
{
    return x <= y || x != x ? x : y;
}

template <class T> __device__ inline T join(int64_t formula, T x, T y)
{
    using Wrapping = std::conditional_t<is_whole<T>, uint64_t, T>;
    if (formula == TD_FORMULA_plus)
        return (T)((Wrapping)x + (Wrapping)y);
    if (formula == TD_FORMULA_mul)
        return (T)((Wrapping)x * (Wrapping)y);
    return formula == TD_FORMULA_maximum ? greater_of(x, y) : lesser_of(x, y);
}

template <class T> __device__ inline T identity(int64_t formula)
{
    if (formula == TD_FORMULA_plus || formula == TD_FORMULA_mul)
        return formula == TD_FORMULA_mul;
    if constexpr (is_whole<T>)
        return formula == TD_FORMULA_maximum ? INT64_MIN : INT64_MAX;
    else
        return formula == TD_FORMULA_maximum ? -INFINITY : INFINITY;
}

/* Gives each thread of a team the join of all their values. All of them must call it. */
template <class T> __device__ inline T join_team(int64_t formula, int64_t team, T value)
{
    if (team == 1)
        return value;
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = join(formula, value, __shfl_xor_sync(0xffffffffU, value, distance));
    if (team == WARP)
        return value;
    __shared__ T of_warps[BLOCK / WARP];
    if (threadIdx.x % WARP == 0)
        of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < BLOCK / WARP; warp++)
        value = join(formula, value, of_warps[warp]);
    __syncthreads(); /* before the next call writes there */
    return value;
}

/* A thread's place in its team, whose size is a power of two. */
__device__ inline int64_t lane_in(int64_t team)
{
    return threadIdx.x & (team - 1);
}
