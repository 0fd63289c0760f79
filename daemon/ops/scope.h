/* A scope is where ops run. It owns every tensor and buffer made in it, and frees an op's
 * temporaries when that op returns. Its first error sticks: from then on nothing runs, and whatever
 * would give a tensor gives a placeholder, whose shape can be read but which has no elements. So
 * code that only chains ops needs no checks, and code that touches elements asks td_failed() first.
 *
 * One thread at a time: the pieces of td_parallel_for() must not use it. */
#pragma once

#include "daemon/ops/arg.h"

typedef struct td_tape td_tape;
typedef struct td_registry td_registry;

enum {
    TD_SCOPE_HELD = 16,
    TD_SCOPE_ARENA = 1024,
};

typedef struct td_scope {
    td_runtime *runtime;
    td_error *err;
    td_status status;

    /* The rest is private. */
    const td_registry *registry;
    td_tape *tape; /* while recording */
    td_tensor **held;
    size_t held_count, held_capacity;
    struct td_scope_block *blocks;
    size_t arena_used;
    td_tensor *first_held[TD_SCOPE_HELD];
    td_tensor placeholder;
    _Alignas(16) char arena[TD_SCOPE_ARENA];
} td_scope;

/* A scope must not move while it is open. td_scope_open() is td_scope_init() with the registry of
 * all ops. Closing gives its status. */
void td_scope_init(td_scope *s, td_runtime *runtime, const td_registry *registry, td_error *err);
void td_scope_open(td_scope *s, td_runtime *runtime, td_error *err);
td_status td_scope_close(td_scope *s);

/* Closes the scope, giving a new reference to `result` in `out` unless it has failed. */
td_status td_scope_finish(td_scope *s, td_tensor *result, td_tensor **out);

static inline bool td_failed(const td_scope *s)
{
    return s->status != TD_OK;
}

/* The same, after failing the scope if its job has been cancelled. That is asked after each kernel.
 * A kernel asks too, before it trusts an index or a count that a loop of its own was to make. */
bool td_stopped(td_scope *s);

/* Fails the scope, unless it has failed already. Returns the placeholder. */
td_tensor *td_scope_fail(td_scope *s, td_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold, returns_nonnull));

/* Takes the status of a function that was given `s->err` while the scope was sound. */
td_tensor *td_scope_note(td_scope *s, td_status status) __attribute__((returns_nonnull));

/* Whether the condition holds and the scope is sound. If it is false, the input is invalid. */
#define TD_CHECK(s, condition, ...) \
    (!td_failed(s) && ((condition) || (td_scope_fail((s), TD_INVALID, __VA_ARGS__), false)))

/* The same, for a function that returns a tensor: it returns unless all is well. */
#define TD_REQUIRE(s, condition, ...)               \
    do {                                            \
        if (!TD_CHECK((s), condition, __VA_ARGS__)) \
            return &(s)->placeholder;               \
    } while (0)

/* Takes a reference, and returns the tensor. */
td_tensor *td_scope_take(td_scope *s, td_tensor *tensor);

/* A contiguous, uninitialised tensor, within the memory limits. */
td_tensor *td_new(td_scope *s, td_dtype dtype, int rank, const int64_t *shape, td_device device);

/* See td_tensor_view(). Nothing is recorded, so this is for rules, kernels and derivatives. */
td_tensor *td_view(td_scope *s, const td_tensor *base, int rank, const int64_t *shape,
                   const int64_t *strides, int64_t offset);

/* Aligned, uninitialised host memory, within the memory limits. NULL if the scope has failed. */
void *td_scratch(td_scope *s, int64_t count, size_t size);

/* Uninitialised memory for bookkeeping, whose size something else bounds. Never NULL. */
void *td_scope_allocate(td_scope *s, size_t count, size_t size) __attribute__((returns_nonnull));

/* For loops that would pile up temporaries: releasing frees all that was made since the mark,
 * except the `count` tensors in `keep`. */
typedef struct td_mark {
    size_t held_count, arena_used;
    struct td_scope_block *blocks;
} td_mark;
td_mark td_scope_mark(const td_scope *s);
void td_scope_release(td_scope *s, td_mark mark, size_t count, td_tensor *const *keep);

/* Applies the op of that name, with arguments as a user would give them, and returns its first
 * result: `td_do(s, "sum", x, 1, TD_KEY("keepdim", td_bool(true)))`. */
#define td_do(s, name, ...) td_apply((s), (name), TD_ARGS(__VA_ARGS__))

/* The same for every result. If the scope fails, `count` is 0 and `at[0]` to `at[3]` are the
 * placeholder. */
typedef struct td_results {
    td_tensor *const *at;
    size_t count;
} td_results;
#define td_do_all(s, name, ...) td_apply_all((s), (name), TD_ARGS(__VA_ARGS__))

td_tensor *td_apply(td_scope *s, const char *name, size_t count, const td_arg *args)
    __attribute__((returns_nonnull));
td_results td_apply_all(td_scope *s, const char *name, size_t count, const td_arg *args);
