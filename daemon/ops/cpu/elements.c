#include "daemon/ops/cpu/elements.h"

#include <string.h>

#include "daemon/ops/cpu/loops.h"

enum {
    CHUNK = TD_BLOCK_BYTES / sizeof(int64_t)
};

td_isa td_isa_best(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl"))
        return TD_ISA_AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return TD_ISA_AVX2;
#endif
    return TD_ISA_BASELINE;
}

/* Inlined with a constant size, so that each memcpy is one move. */
static inline __attribute__((always_inline)) void move_sized(int64_t count, char *to,
                                                             int64_t to_step, const char *from,
                                                             int64_t from_step, size_t size)
{
    if (to_step != 1 || from_step != 0) {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_step * (int64_t)size, from + i * from_step * (int64_t)size, size);
        return;
    }
    char pattern[64];
    for (size_t i = 0; i < sizeof pattern; i += size)
        memcpy(pattern + i, from, size);
    size_t left = (size_t)count * size;
    for (; left >= sizeof pattern; left -= sizeof pattern, to += sizeof pattern)
        memcpy(to, pattern, sizeof pattern);
    memcpy(to, pattern, left);
}

static void move(int64_t count, void *to, int64_t to_step, const void *from, int64_t from_step,
                 size_t size)
{
    if (to_step == 1 && from_step == 1)
        memcpy(to, from, (size_t)count * size);
    else if (size == 4)
        move_sized(count, to, to_step, from, from_step, 4);
    else if (size == 8)
        move_sized(count, to, to_step, from, from_step, 8);
    else if (size == 2)
        move_sized(count, to, to_step, from, from_step, 2);
    else
        move_sized(count, to, to_step, from, from_step, 1);
}

/* Converts at most CHUNK elements, by way of the dtypes that kernels compute in. */
static void convert_chunk(int64_t count, void *to, td_dtype to_dtype, int64_t to_step,
                          const void *from, td_dtype dtype, int64_t from_step)
{
    const td_conversions *conversions = TD_SIMD_PICK(td_conversions);
    td_block_buffer buffers[2];
    size_t spare = 1;
    if (from_step != 1) {
        move(count, buffers[0].bytes, 1, from, from_step, td_dtype_size(dtype));
        from = buffers[0].bytes;
    }
    while (dtype != to_dtype) {
        td_dtype next = to_dtype, compute = td_compute_dtype(dtype);
        if (!conversions->direct[dtype][next] && td_compute_dtype(to_dtype) != dtype)
            next = dtype == compute ? td_compute_dtype(to_dtype) : compute;
        td_conversion *convert = conversions->direct[dtype][next];
        if (!convert)
            convert = next == compute ? td_traits(dtype)->widen : td_traits(next)->narrow;
        void *target = next == to_dtype && to_step == 1 ? to : buffers[spare].bytes;
        convert(count, target, from);
        from = target;
        dtype = next;
        spare ^= 1;
    }
    if (to_step != 1)
        move(count, to, to_step, from, 1, td_dtype_size(dtype));
}

void td_convert(int64_t count, void *to, td_dtype to_dtype, int64_t to_step, const void *from,
                td_dtype from_dtype, int64_t from_step)
{
    int64_t to_size = (int64_t)td_dtype_size(to_dtype);
    int64_t from_size = (int64_t)td_dtype_size(from_dtype);
    if (count <= 0)
        return;
    if (to_dtype == from_dtype) {
        move(count, to, to_step, from, from_step, (size_t)to_size);
    } else if (from_step == 0) {
        _Alignas(8) char one[8];
        convert_chunk(1, one, to_dtype, 1, from, from_dtype, 1);
        move(count, to, to_step, one, 0, (size_t)to_size);
    } else {
        for (int64_t i = 0; i < count; i += CHUNK)
            convert_chunk(TD_MIN(count - i, CHUNK), (char *)to + i * to_step * to_size, to_dtype,
                          to_step, (const char *)from + i * from_step * from_size, from_dtype,
                          from_step);
    }
}

td_arg td_load_number(const void *from, td_dtype dtype)
{
    if (td_dtype_is_floating(dtype)) {
        double real = 0;
        td_convert(1, &real, TD_FLOAT64, 1, from, dtype, 1);
        return td_float(real);
    }
    int64_t integer = 0;
    td_convert(1, &integer, TD_INT64, 1, from, dtype, 1);
    return dtype == TD_BOOL ? td_bool(integer) : td_int(integer);
}

void td_store_number(void *to, td_dtype dtype, const td_arg *number)
{
    if (number->kind == TD_ARG_FLOAT)
        td_convert(1, to, dtype, 1, &number->real, TD_FLOAT64, 1);
    else
        td_convert(1, to, dtype, 1, &number->integer, TD_INT64, 1);
}
