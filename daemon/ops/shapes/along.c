#include "daemon/ops/shapes/along.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/ops/cpu/elements.h"

/* The operands of a walk over the shape of the index. INDEXED stands still along `dim`, and each
 * index moves it by `stride`. */
enum {
    DENSE,
    INDEX,
    INDEXED,
    OPERANDS
};

typedef struct job {
    td_runtime *runtime;
    td_tensor *operands[OPERANDS];
    int64_t stride;
    td_run *run;
    int cut; /* the dimension that is shared out among threads */
} job;

typedef struct bounds {
    int64_t size, offender;
    bool broken;
} bounds;

static void find_offender(void *context, int64_t count, char *const *data, const int64_t *steps)
{
    bounds *b = context;
    const int64_t *index = (const int64_t *)data[0];
    for (int64_t i = 0; i < count && !b->broken; i++) {
        if ((uint64_t)index[i * steps[0]] >= (uint64_t)b->size)
            *b = (bounds){b->size, index[i * steps[0]], true};
    }
}

/* Each stored index is read once, however far it is broadcast. */
bool td_check_indices(td_scope *s, const td_tensor *index, int dim, int64_t size)
{
    int64_t shape[TD_MAX_RANK];
    for (int d = 0; d < index->rank; d++)
        shape[d] = index->strides[d] == 0 ? 1 : index->shape[d];
    td_tensor *stored = td_view(s, index, index->rank, shape, index->strides, 0);
    bounds b = {size};
    if (!td_failed(s))
        td_walk(s->runtime, 1, &stored, false, find_offender, &b);
    return !td_stopped(s) && TD_CHECK(s, !b.broken, TD_INDEX_OUT_OF_RANGE, b.offender, dim, size);
}

static bool open_job(td_scope *s, job *j, const td_application *app, td_tensor *indexed,
                     td_tensor *dense)
{
    int dim = (int)app->args[1].integer;
    td_tensor *index = app->args[2].tensor;
    if (index->count == 0 || !td_check_indices(s, index, dim, indexed->shape[dim]))
        return false;
    int64_t strides[TD_MAX_RANK];
    memcpy(strides, indexed->strides, (size_t)indexed->rank * sizeof *strides);
    strides[dim] = 0;
    *j = (job){s->runtime,
               {dense, index, td_view(s, indexed, index->rank, index->shape, strides, 0)},
               indexed->strides[dim]};
    return !td_failed(s);
}

enum {
    GROUP = 16
};

/* Defines a run that does `statement` to each `*dense` and the `*indexed` that its index picks.
 * A whole row, which one index picks, goes in groups that compilers turn into vectors. */
#define DEFINE_RUN(name, type, statement)                                                    \
    typedef type name##_type;                                                                \
    static void name##_some(int64_t count, name##_type *restrict dense,                      \
                            name##_type *restrict indexed)                                   \
    {                                                                                        \
        for (; count >= GROUP; count -= GROUP)                                               \
            for (int i = 0; i < GROUP; i++, dense++, indexed++)                              \
                (statement);                                                                 \
        for (; count > 0; count--, dense++, indexed++)                                       \
            (statement);                                                                     \
    }                                                                                        \
    static void name(void *context, int64_t count, char *const *data, const int64_t *steps)  \
    {                                                                                        \
        const int64_t stride = ((const job *)context)->stride;                               \
        const int64_t *index = (const int64_t *)data[INDEX];                                 \
        const int64_t by_dense = steps[DENSE], by_index = steps[INDEX], by = steps[INDEXED]; \
        name##_type *first_dense = (name##_type *)data[DENSE];                               \
        name##_type *first = (name##_type *)data[INDEXED];                                   \
        if (by_index == 0 && by_dense == 1 && by == 1) {                                     \
            name##_some(count, first_dense, first + *index * stride);                        \
            return;                                                                          \
        }                                                                                    \
        for (int64_t i = 0; i < count; i++) {                                                \
            name##_type *dense = first_dense + i * by_dense;                                 \
            name##_type *indexed = first + i * by + index[i * by_index] * stride;            \
            (statement);                                                                     \
        }                                                                                    \
    }

#define DEFINE_MOVES(bits)                                     \
    DEFINE_RUN(take_##bits, uint##bits##_t, *dense = *indexed) \
    DEFINE_RUN(put_##bits, uint##bits##_t, *indexed = *dense)
DEFINE_MOVES(8)
DEFINE_MOVES(16)
DEFINE_MOVES(32)
DEFINE_MOVES(64)

#define DEFINE_COMBINATIONS(suffix, type)              \
    DEFINE_RUN(add_##suffix, type, *indexed += *dense) \
    DEFINE_RUN(multiply_##suffix, type, *indexed *= *dense)
DEFINE_COMBINATIONS(f32, float)
DEFINE_COMBINATIONS(f64, double)
DEFINE_COMBINATIONS(i64, uint64_t)

#define KEEP_IF(order) \
    *indexed = *dense order * indexed || isnan((double)*dense) ? *dense : *indexed
#define DEFINE_EXTREMES(suffix, type)              \
    DEFINE_RUN(maximum_##suffix, type, KEEP_IF(>)) \
    DEFINE_RUN(minimum_##suffix, type, KEEP_IF(<))
DEFINE_EXTREMES(f32, float)
DEFINE_EXTREMES(f64, double)
DEFINE_EXTREMES(i64, int64_t)

void td_cpu_take_along(td_scope *s, td_application *app)
{
    static td_run *const by_size[] = {[1] = take_8, [2] = take_16, [4] = take_32, [8] = take_64};
    td_tensor *result = app->results[0];
    job j;
    if (open_job(s, &j, app, app->args[0].tensor, result))
        td_walk(s->runtime, OPERANDS, j.operands, true, by_size[td_dtype_size(result->dtype)], &j);
}

static td_run *put_run(td_put_mode mode, td_dtype dtype)
{
    static td_run *const by_size[] = {[1] = put_8, [2] = put_16, [4] = put_32, [8] = put_64};
    static td_run *const combinations[TD_DTYPE_END][4] = {
        [TD_FLOAT32] = {add_f32, multiply_f32, maximum_f32, minimum_f32},
        [TD_FLOAT64] = {add_f64, multiply_f64, maximum_f64, minimum_f64},
        [TD_INT64] = {add_i64, multiply_i64, maximum_i64, minimum_i64},
    };
    if (mode == TD_PUT_REPLACE)
        return by_size[td_dtype_size(dtype)];
    return combinations[dtype][mode - TD_PUT_ADD];
}

static void put_piece(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    job *j = context;
    td_tensor parts[OPERANDS], *operands[OPERANDS];
    for (size_t i = 0; i < OPERANDS; i++) {
        const td_tensor *whole = j->operands[i];
        size_t offset = (size_t)(begin * whole->strides[j->cut]) * td_dtype_size(whole->dtype);
        parts[i] = (td_tensor){.data = (char *)whole->data + offset,
                               .dtype = whole->dtype,
                               .rank = whole->rank,
                               .count = whole->count / whole->shape[j->cut] * (end - begin)};
        memcpy(parts[i].shape, whole->shape, sizeof whole->shape);
        memcpy(parts[i].strides, whole->strides, sizeof whole->strides);
        parts[i].shape[j->cut] = end - begin;
        operands[i] = &parts[i];
    }
    td_walk(j->runtime, OPERANDS, operands, false, j->run, j);
}

void td_cpu_put_along(td_scope *s, td_application *app)
{
    enum {
        SHORTEST_RUN = 128
    };
    td_tensor *result = app->results[0];
    const td_tensor *index = app->args[2].tensor;
    job j;
    td_cpu_copy(s->runtime, result, app->args[0].tensor);
    if (!open_job(s, &j, app, result, app->args[3].tensor))
        return;
    j.run = put_run((td_put_mode)app->args[4].integer, result->dtype);

    /* Positions that differ outside `dim` never meet, so threads need no locks, and what does meet
     * is combined in the order of the indices. */
    while (j.cut < index->rank && (j.cut == app->args[1].integer || index->shape[j.cut] == 1))
        j.cut++;
    if (j.cut == index->rank) {
        td_walk(s->runtime, OPERANDS, j.operands, false, j.run, &j);
        return;
    }
    int64_t size = index->shape[j.cut];
    int64_t grain = TD_MAX(td_grain(index->count / size), SHORTEST_RUN / result->strides[j.cut]);
    td_parallel_for(s->runtime, size, grain, put_piece, &j);
}
