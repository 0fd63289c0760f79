#include "daemon/ops/scope.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct td_scope_block {
    struct td_scope_block *next;
    _Alignas(16) char bytes[];
};

void td_scope_init(td_scope *s, td_runtime *runtime, const td_registry *registry, td_error *err)
{
    /* Field by field: the arrays and the placeholder are large, and are written before use. */
    s->runtime = runtime;
    s->err = err;
    s->status = TD_OK;
    s->registry = registry;
    s->tape = NULL;
    s->held = s->first_held;
    s->held_count = 0;
    s->held_capacity = TD_SCOPE_HELD;
    s->blocks = NULL;
    s->arena_used = 0;
}

td_status td_scope_close(td_scope *s)
{
    td_scope_release(s, (td_mark){0}, 0, NULL);
    if (s->held != s->first_held)
        free((void *)s->held);
    return s->status;
}

td_status td_scope_finish(td_scope *s, td_tensor *result, td_tensor **out)
{
    if (!td_failed(s))
        *out = td_tensor_ref(result);
    return td_scope_close(s);
}

td_tensor *td_scope_note(td_scope *s, td_status status)
{
    if (status != TD_OK && !td_failed(s)) {
        s->status = status;
        /* Four sizes of 1, so that code may look at the last few, and divide by them. */
        s->placeholder = (td_tensor){1, .dtype = TD_FLOAT32, .rank = 4, .count = 1};
        for (size_t i = 0; i < TD_MAX_RANK; i++)
            s->placeholder.shape[i] = 1;
    }
    return &s->placeholder;
}

td_tensor *td_scope_fail(td_scope *s, td_status status, const char *format, ...)
{
    if (!td_failed(s)) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(s->err->message, sizeof s->err->message, format, arguments);
        va_end(arguments);
        s->err->status = status;
    }
    return td_scope_note(s, status);
}

bool td_stopped(td_scope *s)
{
    if (td_runtime_cancelled(s->runtime))
        td_scope_fail(s, TD_FAILED, "cancelled");
    return td_failed(s);
}

td_tensor *td_scope_take(td_scope *s, td_tensor *tensor)
{
    if (s->held_count == s->held_capacity) {
        td_tensor **held = TD_NEW_ARRAY(td_tensor *, s->held_capacity *= 2);
        memcpy((void *)held, (void *)s->held, s->held_count * sizeof(td_tensor *));
        if (s->held != s->first_held)
            free((void *)s->held);
        s->held = held;
    }
    s->held[s->held_count++] = tensor;
    return tensor;
}

td_tensor *td_new(td_scope *s, td_dtype dtype, int rank, const int64_t *shape, td_device device)
{
    if (td_failed(s))
        return &s->placeholder;
    td_tensor *made;
    td_status status = td_tensor_new(s->runtime, dtype, (size_t)rank, shape, device, &made, s->err);
    return status == TD_OK ? td_scope_take(s, made) : td_scope_note(s, status);
}

td_tensor *td_view(td_scope *s, const td_tensor *base, int rank, const int64_t *shape,
                   const int64_t *strides, int64_t offset)
{
    if (td_failed(s) || !base->storage)
        return td_scope_fail(s, TD_FAILED, "a derivative reads a tensor that was not saved");
    td_tensor *made;
    td_status status = td_tensor_view(base, (size_t)rank, shape, strides, offset, &made, s->err);
    return status == TD_OK ? td_scope_take(s, made) : td_scope_note(s, status);
}

void *td_scratch(td_scope *s, int64_t count, size_t size)
{
    td_tensor *bytes = td_new(s, TD_UINT8, 2, (int64_t[]){count, (int64_t)size}, TD_HOST);
    return td_failed(s) ? NULL : bytes->data;
}

void *td_scope_allocate(td_scope *s, size_t count, size_t size)
{
    size_t bytes = (count * size + 15) & ~(size_t)15;
    if (bytes <= TD_SCOPE_ARENA - s->arena_used) {
        s->arena_used += bytes;
        return s->arena + s->arena_used - bytes;
    }
    struct td_scope_block *block = td_allocate(1, sizeof *block + bytes);
    block->next = s->blocks;
    s->blocks = block;
    return block->bytes;
}

td_mark td_scope_mark(const td_scope *s)
{
    return (td_mark){s->held_count, s->arena_used, s->blocks};
}

void td_scope_release(td_scope *s, td_mark mark, size_t count, td_tensor *const *keep)
{
    for (size_t i = 0; i < count; i++)
        td_tensor_ref(keep[i]);
    while (s->held_count > mark.held_count)
        td_tensor_unref(s->held[--s->held_count]);
    for (size_t i = 0; i < count; i++)
        td_scope_take(s, keep[i]);

    s->arena_used = mark.arena_used;
    while (s->blocks != mark.blocks) {
        struct td_scope_block *block = s->blocks;
        s->blocks = block->next;
        free(block);
    }
}
