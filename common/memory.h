/* Allocation of small bookkeeping objects, and scope-bound cleanup.
 *
 * These allocators abort when the system has no memory left, so use them only for sizes that a
 * stated limit bounds. Tensor storage and file contents are allocated fallibly elsewhere. */
#pragma once

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#define TD_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TD_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TD_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* Zeroed memory for `count` objects. Never NULL, even for none. */
void *td_allocate(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
#define TD_NEW(type) ((type *)td_allocate(1, sizeof(type)))
#define TD_NEW_ARRAY(type, count) ((type *)td_allocate((count), sizeof(type)))

/* Makes room for `needed` items, doubling `*capacity` as required. New items are not zeroed. */
void *td_grow(void *items, size_t *capacity, size_t needed, size_t size)
    __attribute__((returns_nonnull));
#define TD_RESERVE(items, capacity, needed) \
    ((items) = td_grow((items), &(capacity), (needed), sizeof(__typeof__(*(items)))))

/* A copy of `text`, or NULL for NULL. */
char *td_strdup(const char *text);
char *td_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* As open_memstream(). */
FILE *td_text_stream(char **text, size_t *size) __attribute__((returns_nonnull));

#define TD_CLEANUP(function) __attribute__((cleanup(function)))

/* Defines `name` for TD_CLEANUP, which passes a variable of the pointer `type` to `release`. */
#define TD_DEFINE_CLEANUP(name, type, release)          \
    static inline void name(__typeof__(type) *variable) \
    {                                                   \
        release(*variable);                             \
    }

static inline void td_free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

/* `TD_AUTO_FREE char *text = ...;` frees it at the end of the scope. */
#define TD_AUTO_FREE TD_CLEANUP(td_free_pointer)

/* Empties a uthash table, then runs the next statement for each `item`, which may free it. */
#define TD_HASH_DRAIN(item, table)                                    \
    for (__typeof__(table) item = (table), td_next_ = __extension__({ \
                                               HASH_CLEAR(hh, table); \
                                               NULL;                  \
                                           });                        \
         (item) && (td_next_ = (item)->hh.next, 1); (item) = td_next_)

/* Yields the pointer and leaves NULL in its place, to move it out of a cleaned-up variable. */
#define TD_TAKE(pointer)                           \
    __extension__({                                \
        __typeof__(pointer) td_taken_ = (pointer); \
        (pointer) = NULL;                          \
        td_taken_;                                 \
    })
