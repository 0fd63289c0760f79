#include "common/net/buffer.h"

#include <string.h>

#include "common/memory.h"

enum {
    SMALLEST = 1024
};

uint8_t *td_buffer_room(td_buffer *buffer, size_t size)
{
    if (buffer->bytes && size <= buffer->capacity - buffer->end)
        return buffer->bytes + buffer->end;
    /* Moving no more than was consumed keeps the cost linear. */
    size_t used = td_buffer_size(buffer);
    if (buffer->bytes && buffer->start >= used) {
        memmove(buffer->bytes, td_buffer_data(buffer), used);
        buffer->start = 0;
        buffer->end = used;
    }
    TD_RESERVE(buffer->bytes, buffer->capacity, TD_MAX(buffer->end + size, SMALLEST));
    return buffer->bytes + buffer->end;
}

void td_buffer_append(td_buffer *buffer, const void *bytes, size_t size)
{
    memcpy(td_buffer_room(buffer, size), bytes, size);
    buffer->end += size;
}

void td_buffer_clear(td_buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (td_buffer){0};
}

void td_buffer_trim(td_buffer *buffer)
{
    if (td_buffer_size(buffer) == 0)
        td_buffer_clear(buffer);
}
