/* A queue of bytes in one block: appended at the end, consumed from the start. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* All zeros is an empty buffer. */
typedef struct td_buffer {
    uint8_t *bytes;
    size_t start;
    size_t end;
    size_t capacity;
} td_buffer;

static inline size_t td_buffer_size(const td_buffer *buffer)
{
    return buffer->end - buffer->start;
}

static inline uint8_t *td_buffer_data(const td_buffer *buffer)
{
    return buffer->bytes + buffer->start;
}

static inline void td_buffer_consume(td_buffer *buffer, size_t size)
{
    buffer->start += size;
    if (buffer->start == buffer->end)
        buffer->start = buffer->end = 0;
}

/* Room for `size` more bytes. Add those that get written to `end`. */
uint8_t *td_buffer_room(td_buffer *buffer, size_t size);

void td_buffer_append(td_buffer *buffer, const void *bytes, size_t size);

/* Drops the contents and the memory. The buffer stays usable. */
void td_buffer_clear(td_buffer *buffer);

/* Gives the memory back if the buffer is empty. */
void td_buffer_trim(td_buffer *buffer);
