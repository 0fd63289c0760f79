#include "common/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    CACHED_BYTES = 1024
};

static void *checked(void *pointer)
{
    if (!pointer) {
        fputs("out of memory\n", stderr);
        abort();
    }
    return pointer;
}

void *td_allocate(size_t count, size_t size)
{
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > CACHED_BYTES)
        return checked(calloc(count, size));
    /* glibc's calloc() passes by each thread's cache. The compiler would make one of memset(). */
    void *memory = checked(malloc(TD_MAX(bytes, 1)));
    explicit_bzero(memory, bytes);
    return memory;
}

void *td_grow(void *items, size_t *capacity, size_t needed, size_t size)
{
    if (items && needed <= *capacity)
        return items;
    *capacity = TD_MAX(TD_MAX(needed, *capacity * 2), 4);
    return checked(reallocarray(items, *capacity, size));
}

char *td_strdup(const char *text)
{
    return text ? checked(strdup(text)) : NULL;
}

char *td_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(length < 0 ? NULL : text);
}

FILE *td_text_stream(char **text, size_t *size)
{
    FILE *stream = open_memstream(text, size);
    if (!stream)
        abort();
    return stream;
}
