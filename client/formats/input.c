#include "client/formats/input.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "client/formats/input_parts.h"
#include "client/formats/system.h"
#include "common/memory.h"

enum {
    LARGEST_PULL = 1 << 30 /* zlib counts in 32 bits */
};

td_input *td_input_new(td_pull *pull)
{
    td_input *input = TD_NEW(td_input);
    *input = (td_input){pull, .region.fd = -1, .owned_fd = -1, .scratch_fd = -1};
    return input;
}

void td_input_free(td_input *input)
{
    if (!input)
        return;
    if (input->packed)
        inflateEnd(&input->zlib);
    td_input_free(input->packed);
    if (input->owned_fd >= 0)
        close(input->owned_fd);
    if (input->scratch_fd >= 0)
        close(input->scratch_fd);
    free(input->memory);
    free(input->buffer);
    free(input);
}

static td_status pull_stream(td_input *input, void *out, size_t size, size_t *got, td_error *err)
{
    return td_system_read(input->region.fd, TD_NO_OFFSET, out, size, got, err);
}

static td_status pull_region(td_input *input, void *out, size_t size, size_t *got, td_error *err)
{
    *got = TD_MIN(size, input->region.size - input->pulled);
    return td_region_read(input->region, input->pulled, out, *got, err);
}

static td_status pull_memory(td_input *input, void *out, size_t size, size_t *got, td_error *err)
{
    *got = TD_MIN(size, input->region.size - input->pulled);
    memcpy(out, input->memory + input->pulled, *got);
    return TD_OK;
}

td_input *td_input_of_region(td_region region)
{
    td_input *input = td_input_new(pull_region);
    input->region = region;
    input->sized = true;
    return input;
}

td_input *td_input_take_file(int fd, uint64_t size)
{
    td_input *input = td_input_of_region((td_region){fd, 0, size});
    input->owned_fd = fd;
    return input;
}

td_input *td_input_take_memory(void *bytes, size_t size)
{
    td_input *input = td_input_new(pull_memory);
    input->memory = bytes;
    input->region.size = size;
    input->sized = true;
    return input;
}

td_status td_input_open(const char *path, td_input **input, td_error *err)
{
    bool standard = strcmp(path, "-") == 0;
    int fd = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return td_system_fail(err, "open");
    struct stat facts;
    off_t offset = fstat(fd, &facts) == 0 && S_ISREG(facts.st_mode) ? lseek(fd, 0, SEEK_CUR) : -1;
    if (offset >= 0 && offset < facts.st_size) {
        uint64_t size = (uint64_t)(facts.st_size - offset);
        *input = td_input_of_region((td_region){fd, (uint64_t)offset, size});
    } else {
        *input = td_input_new(pull_stream);
        (*input)->region.fd = fd;
    }
    (*input)->owned_fd = standard ? -1 : fd;
    return TD_OK;
}

void td_input_expect_crc(td_input *input, uint32_t crc)
{
    input->has_crc = true;
    input->expected_crc = crc;
}

static td_status pull(td_input *input, void *out, size_t size, size_t *got, td_error *err)
{
    *got = 0;
    if (input->ended)
        return TD_OK;
    TD_TRY(input->pull(input, out, TD_MIN(size, LARGEST_PULL), got, err));
    input->pulled += *got;
    input->ended = *got == 0;
    if (input->has_crc)
        input->crc = (uint32_t)crc32(input->crc, out, (uInt)*got);
    if (input->ended && input->crc != input->expected_crc)
        return td_fail(err, TD_INVALID, "the data is damaged: its checksum is wrong");
    return TD_OK;
}

uint64_t td_input_position(const td_input *input)
{
    return input->pulled - (input->stop - input->start);
}

bool td_input_left(const td_input *input, uint64_t *left)
{
    *left = input->sized ? input->region.size - td_input_position(input) : 0;
    return input->sized;
}

td_status td_input_peek(td_input *input, size_t size, const uint8_t **bytes, size_t *got,
                        td_error *err)
{
    if (!input->buffer && !(input->buffer = malloc(TD_INPUT_BUFFER)))
        return td_fail(err, TD_LIMIT, "no memory to read the file");
    while (input->stop - input->start < size && !input->ended) {
        input->stop -= input->start;
        memmove(input->buffer, input->buffer + input->start, input->stop);
        input->start = 0;
        TD_TRY(pull(input, input->buffer + input->stop, TD_INPUT_BUFFER - input->stop, got, err));
        input->stop += *got;
    }
    *bytes = input->buffer + input->start;
    *got = TD_MIN(size, input->stop - input->start);
    return TD_OK;
}

/* Takes up to `most` bytes from the buffer, and none only at the end. */
static td_status take_buffered(td_input *input, uint64_t most, const uint8_t **bytes, size_t *got,
                               td_error *err)
{
    TD_TRY(td_input_peek(input, 1, bytes, got, err));
    *got = TD_MIN(most, input->stop - input->start);
    input->start += *got;
    return TD_OK;
}

static td_status read_some(td_input *input, void *out, size_t size, size_t *got, td_error *err)
{
    if (input->start == input->stop && size >= TD_INPUT_BUFFER)
        return pull(input, out, size, got, err);
    const uint8_t *bytes;
    TD_TRY(take_buffered(input, size, &bytes, got, err));
    memcpy(out, bytes, *got);
    return TD_OK;
}

static td_status cut_short(uint64_t size, td_error *err)
{
    return td_fail(err, TD_INVALID, "the data is cut short: it ends after %" PRIu64 " bytes", size);
}

td_status td_input_read(td_input *input, void *buffer, size_t size, td_error *err)
{
    for (size_t done = 0, got; done < size; done += got) {
        TD_TRY(read_some(input, (char *)buffer + done, size - done, &got, err));
        if (got == 0)
            return cut_short(input->pulled, err);
    }
    return TD_OK;
}

/* Whether bytes can be passed without reading them. */
static bool can_seek(const td_input *input)
{
    return input->pull == pull_region && !input->has_crc;
}

td_status td_input_skip(td_input *input, uint64_t size, td_error *err)
{
    uint64_t position = td_input_position(input);
    if (can_seek(input) && size > input->stop - input->start) {
        if (size > input->region.size - position)
            return cut_short(input->region.size, err);
        input->pulled = position + size;
        input->start = input->stop;
        return TD_OK;
    }
    for (size_t got; size > 0; size -= got) {
        const uint8_t *bytes;
        TD_TRY(take_buffered(input, size, &bytes, &got, err));
        if (got == 0)
            return cut_short(input->pulled, err);
    }
    return TD_OK;
}

td_status td_input_read_up_to(td_input *input, size_t most, char **bytes, size_t *size,
                              td_error *err)
{
    TD_AUTO_FREE char *block = NULL;
    uint64_t left;
    size_t step = td_input_left(input, &left) ? left + 1 : TD_INPUT_BUFFER;
    size_t capacity = 0;
    size_t got;
    *size = 0;
    do {
        if (*size == capacity) {
            capacity = TD_MIN(most, capacity + TD_MAX(capacity, step));
            char *larger = realloc(block, capacity + 1);
            if (!larger)
                return td_fail(err, TD_LIMIT, "no memory to read %zu bytes", capacity);
            block = larger;
        }
        TD_TRY(read_some(input, block + *size, capacity - *size, &got, err));
        *size += got;
    } while (got > 0 && *size < most);
    block[*size] = '\0';
    *bytes = TD_TAKE(block);
    return TD_OK;
}

td_status td_input_read_header(td_input *input, size_t size, char **text, td_error *err)
{
    TD_AUTO_FREE char *header = NULL;
    size_t got;
    TD_TRY(td_input_read_up_to(input, size, &header, &got, err));
    if (got < size)
        return cut_short(input->pulled, err);
    if (strlen(header) < size)
        return td_fail(err, TD_INVALID, "the header is damaged: it has a NUL byte");
    *text = TD_TAKE(header);
    return TD_OK;
}

td_status td_input_take_region(td_input *input, uint64_t most, td_region *region, td_error *err)
{
    if (can_seek(input)) {
        uint64_t position = td_input_position(input);
        *region = (td_region){input->region.fd, input->region.offset + position,
                              TD_MIN(most, input->region.size - position)};
        return td_input_skip(input, region->size, err);
    }
    TD_TRY(td_system_scratch(&input->scratch_fd, err));
    *region = (td_region){input->scratch_fd};
    for (size_t got = 1; got > 0 && region->size < most; region->size += got) {
        const uint8_t *bytes;
        TD_TRY(take_buffered(input, most - region->size, &bytes, &got, err));
        if (td_system_write(region->fd, TD_NO_OFFSET, bytes, got, err) != TD_OK)
            return td_error_prefix(err, "a temporary copy");
    }
    return TD_OK;
}

td_status td_input_expect_left(const td_input *input, uint64_t size, td_error *err)
{
    uint64_t left;
    if (td_input_left(input, &left) && left < size)
        return td_fail(err, TD_INVALID,
                       "the data is cut short: the header promises %" PRIu64 " bytes, and %" PRIu64
                       " follow it",
                       size, left);
    return TD_OK;
}

td_status td_input_expect_end(td_input *input, td_error *err)
{
    const uint8_t *bytes;
    size_t got;
    TD_TRY(td_input_peek(input, 1, &bytes, &got, err));
    if (got > 0)
        return td_fail(err, TD_INVALID,
                       "the data should end after %" PRIu64 " bytes, but more follow; "
                       "were several files joined?",
                       td_input_position(input));
    return TD_OK;
}

td_status td_region_read(td_region region, uint64_t offset, void *buffer, size_t size,
                         td_error *err)
{
    if (offset > region.size || size > region.size - offset)
        return cut_short(region.size, err);
    for (size_t done = 0, got; done < size; done += got) {
        int64_t place = (int64_t)(region.offset + offset + done);
        TD_TRY(td_system_read(region.fd, place, (char *)buffer + done, size - done, &got, err));
        if (got == 0)
            return cut_short(offset + done, err);
    }
    return TD_OK;
}
