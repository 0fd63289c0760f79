#include "common/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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
    return checked(calloc(count ? count : 1, size ? size : 1));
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
