/* Kernels that treat each element alike. The formulas are the CPU's own. */
#include "daemon/ops/cuda/module/elements.cuh"
#include "daemon/ops/formulas/integers.h"

/* The language of formulas/all.def, for one value at a time. */
#define S T
#define F(name) name
#define K(constant) ((T)(constant))
#define SELECT(test, yes, no) ((test) ? (T)(yes) : (T)(no))
#define TRUTH(test) ((T)((test) ? 1 : 0))
#define EACH(function, x, y) function(x, y)
#define MAXIMUM greater_of<T>
#define MINIMUM lesser_of<T>
#define IS_NAN(x) ((x) != (x))
#define ABS std::fabs
#define COPYSIGN std::copysign
#define MULADD(x, y, z) ((x) * (y) + (z))
#define SQRT std::sqrt
#define FMOD std::fmod
#define EXP std::exp
#define EXP2 std::exp2
#define EXPM1 std::expm1
#define LOG std::log
#define LOG2 std::log2
#define LOG10 std::log10
#define LOG1P std::log1p
#define POW std::pow
#define SIN std::sin
#define COS std::cos
#define TAN std::tan
#define ASIN std::asin
#define ACOS std::acos
#define ATAN std::atan
#define ATAN2 std::atan2
#define SINH std::sinh
#define COSH std::cosh
#define TANH std::tanh
#define ERF std::erf
#define ERFC std::erfc
#define FLOOR std::floor
#define CEIL std::ceil
#define TRUNC std::trunc
#define RINT std::rint

/* One function for all formulas, and not a kernel for each: these kernels wait on memory anyway,
 * and the module builds many times faster. */
template <class T> static __device__ __noinline__ T apply(int formula, T a, T b, T c, T d, T e)
{
#define CASE(name, operands, ...) \
    case TD_FORMULA_##name:       \
        return (__VA_ARGS__);
#define TD_ANY CASE
#define TD_ALSO_WHOLE TD_WHOLE
    if constexpr (is_whole<T>) {
#define TD_REAL(...)
#define TD_WHOLE CASE
        switch (formula) {
#include "daemon/ops/formulas/all.def"
        }
    } else {
#undef TD_REAL
#undef TD_WHOLE
#define TD_REAL CASE
#define TD_WHOLE(...)
        switch (formula) {
#include "daemon/ops/formulas/all.def"
        }
    }
    return a;
}

/* A thread takes so many neighbours in the last dimension, in one load where they are aligned. */
constexpr int LANES = 4;

template <class T> struct alignas(sizeof(T) < 4 ? sizeof(T) * LANES : 16) lanes {
    T at[LANES];
};

struct place {
    int64_t row, column;
    int count;
};

static __host__ __device__ int64_t places_in_row(const td_cuda_space &space)
{
    return (space.shape[space.rank - 1] - 1) / LANES + 1;
}

static __host__ __device__ int64_t places_in(const td_cuda_space &space)
{
    return space.count ? space.count / space.shape[space.rank - 1] * places_in_row(space) : 0;
}

static __device__ place place_of(const td_cuda_space &space, int64_t number)
{
    int64_t row = space.rank == 1 ? 0 : number / places_in_row(space);
    int64_t column = (number - row * places_in_row(space)) * LANES;
    return {row, column, (int)TD_MIN((int64_t)LANES, space.shape[space.rank - 1] - column)};
}

/* Calls `use` with the place's first element, its step, and the same as a vector if it is one. */
template <class Use>
static __device__ __forceinline__ void reach(const td_cuda_space &space,
                                             const td_cuda_operand &operand, place p, Use use)
{
    int64_t step = operand.strides[space.rank - 1];
    int64_t offset = offset_of(space, space.rank - 1, operand, p.row) + p.column * step;
    typed(operand.data, operand.dtype, [&](auto *elements) {
        using Vector = lanes<std::remove_pointer_t<decltype(elements)>>;
        auto *first = elements + offset;
        bool whole = step == 1 && p.count == LANES && (uintptr_t)first % alignof(Vector) == 0;
        use(first, step, whole ? (Vector *)first : nullptr);
    });
}

template <class T>
static __device__ __noinline__ lanes<T> read_lanes(const td_cuda_space &space,
                                                   const td_cuda_operand &operand, place p)
{
    lanes<T> values = {};
    if (!operand.data) {
        T number =
            operand.dtype == TD_INT64 ? (T)operand.number.integer : narrow<T>(operand.number.real);
        return {{number, number, number, number}};
    }
    reach(space, operand, p, [&](auto *first, int64_t step, auto *vector) {
        std::remove_pointer_t<decltype(vector)> stored = {};
        if (vector)
            stored = *vector;
#pragma unroll
        for (int i = 0; i < LANES; i++) {
            if (!vector && i < p.count)
                stored.at[i] = first[i * step];
            values.at[i] = narrow<T>(widen(stored.at[i]));
        }
    });
    return values;
}

template <class T>
static __device__ __noinline__ void
write_lanes(const td_cuda_space &space, const td_cuda_operand &operand, place p, lanes<T> values)
{
    reach(space, operand, p, [&](auto *first, int64_t step, auto *vector) {
        std::remove_pointer_t<decltype(vector)> stored;
#pragma unroll
        for (int i = 0; i < LANES; i++) {
            stored.at[i] = narrow<std::remove_pointer_t<decltype(first)>>(values.at[i]);
            if (!vector && i < p.count)
                first[i * step] = stored.at[i];
        }
        if (vector)
            *vector = stored;
    });
}

template <class T> TD_KERNEL(map, map)
{
    const int64_t places = places_in(job.space);
    TD_THREADS_OVER(number, places) {
        const place p = place_of(job.space, number);
        lanes<T> in[TD_MAX_OPERANDS] = {};
#pragma unroll
        for (int k = 0; k < TD_MAX_OPERANDS; k++)
            if (k < job.inputs)
                in[k] = read_lanes<T>(job.space, job.in[k], p);
#pragma unroll
        for (int i = 0; i < LANES; i++)
            if (job.formula != TD_NO_FORMULA)
                in[0].at[i] = apply((int)job.formula, in[0].at[i], in[1].at[i], in[2].at[i],
                                    in[3].at[i], in[4].at[i]);
        write_lanes(job.space, job.out, p, in[0]);
    }
}

TD_RUNNER(map, map)
{
    return launch(gpu, TD_FOR_ANY(map), places_in(job.space), job, err);
}

template <class T> struct optimizers {
#include "daemon/ops/optimizers/formulas.inc"
};

template <class T> TD_KERNEL(update, update)
{
    const double *h = job.settings.at;
    TD_THREADS_OVER(at, job.space.count) {
        T m[TD_MAX_MOMENTS];
#pragma unroll
        for (int k = 0; k < TD_MAX_MOMENTS; k++)
            m[k] = job.moments[k] ? ((T *)job.moments[k])[at] : 0;
        T p = load<T>(job.parameter.data, job.parameter.dtype,
                      offset_of(job.space, job.parameter, at));
        T g =
            load<T>(job.gradient.data, job.gradient.dtype, offset_of(job.space, job.gradient, at));
        if (job.master) {
            /* The result's element serves to round the master weight. */
            T master = ((T *)job.master)[at];
            store(job.out.data, job.out.dtype, at, master);
            p = load<T>(job.out.data, job.out.dtype, at) == p ? master : p;
        }
        g = optimizers<T>::direction(h, p, g);
        switch (job.formula) {
#define UPDATE(name)                         \
    case TD_UPDATE_##name:                   \
        p = optimizers<T>::name(h, p, g, m); \
        break;
            TD_EACH_UPDATE(UPDATE)
        }
        store(job.out.data, job.out.dtype, at, p);
        if (job.master)
            ((T *)job.master)[at] = p;
#pragma unroll
        for (int k = 0; k < TD_MAX_MOMENTS; k++)
            if (job.moments[k])
                ((T *)job.moments[k])[at] = m[k];
    }
}

TD_RUNNER(update, update)
{
    return launch(gpu, TD_FOR_REALS(update), job.space.count, job, err);
}
