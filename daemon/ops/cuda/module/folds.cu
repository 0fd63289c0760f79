/* Reductions and scans. */
#include "daemon/ops/cuda/module/elements.cuh"

/* Joins `term(element, its position in folded, the position in kept)` over each segment. */
template <class T, class Total, class Term>
static __device__ __forceinline__ void fold_terms(const td_cuda_fold_job &job, int64_t formula,
                                                  Term term)
{
    TD_TEAMS_OVER(item, job.segments * job.kept.count, job.team) {
        const int64_t kept = item % job.kept.count, first = item / job.kept.count * job.segment;
        const int64_t end = TD_MIN(first + job.segment, job.folded.count);
        const int64_t base = offset_of(job.kept, job.by_kept, kept);
        Total total = identity<Total>(formula);
        for (int64_t at = first + lane_in(job.team); at < end; at += job.team) {
            int64_t offset = base + offset_of(job.folded, job.by_folded, at);
            total = join(formula, total,
                         term(load<T>(job.by_kept.data, job.by_kept.dtype, offset), at, kept));
        }
        total = join_team(formula, job.team, total);
        if (lane_in(job.team) == 0)
            store(job.out, job.out_dtype, item, total);
    }
}

template <class T> TD_KERNEL(fold, fold)
{
    fold_terms<T, T>(job, job.join, [](T x, int64_t, int64_t) { return x; });
}

TD_RUNNER(fold, fold)
{
    return launch(gpu, TD_FOR_ANY(fold), job.segments * job.kept.count * job.team, job, err);
}

template <class T> TD_KERNEL(locate, fold)
{
    fold_terms<T, int64_t>(job, TD_FORMULA_minimum, [&](T x, int64_t at, int64_t kept) {
        bool found = job.wanted ? x != x || x == ((const T *)job.wanted)[kept]
                                : x != (T)job.allowed && (x < 0 || x >= (T)job.bound);
        return found ? at : INT64_MAX;
    });
}

TD_RUNNER(locate, fold)
{
    return launch(gpu, TD_FOR_ANY(locate), job.segments * job.kept.count * job.team, job, err);
}

/* A thread reads each element before it writes there, so `in` may be `out`. */
template <class T> TD_KERNEL(scan, scan)
{
    T *totals = (T *)job.totals;
    TD_THREADS_OVER(item, job.outer * job.segments * job.inner) {
        const int64_t column = item % job.inner, segment = item / job.inner % job.segments;
        const int64_t outer = item / job.inner / job.segments;
        const int64_t end = TD_MIN((segment + 1) * TD_CUDA_SCAN_SEGMENT, job.length);
        T total = job.out && segment > 0 ? totals[item - job.inner] : identity<T>(job.join);
#pragma unroll 1
        for (int64_t step = segment * TD_CUDA_SCAN_SEGMENT; step < end; step++) {
            int64_t row = job.reverse ? job.length - 1 - step : step;
            int64_t at = (outer * job.length + row) * job.inner + column;
            total = join(job.join, total, load<T>(job.in, job.in_dtype, at));
            if (job.out)
                store(job.out, job.out_dtype, at, total);
        }
        if (!job.out)
            totals[item] = total;
    }
}

TD_RUNNER(scan, scan)
{
    return launch(gpu, job.compute == TD_INT64 ? &scan<int64_t> : &scan<double>,
                  job.outer * job.segments * job.inner, job, err);
}
