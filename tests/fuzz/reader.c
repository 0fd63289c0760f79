/* Built once for each FUZZED_FORMAT. The first bytes say how to read, and the rest is the file. */
#include "client/formats/reader.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/memory.h"
#include "tests/fuzz/checks.h"

typedef struct choices {
    uint8_t dtype;
    uint8_t flags;
    uint8_t columns, delimiter, decimal_and_header, skipped;
} choices;

enum {
    FROM_PIPE = 1 << 0,
    FLOATS_ONLY = 1 << 1,
    PASS_EVERY_OTHER = 1 << 2,
    PIPE_ROOM = 4096, /* the least that any pipe has */
};

#define CHOOSE(options, byte) (options)[(byte) % TD_COUNT(options)]

static td_read_options choose_options(choices chosen)
{
    static const char *const columns[] = {NULL, "1", "2-", "a,B", "3,1-2", "\"2019\",9", "1,,"};
    static const char *const delimiters[] = {NULL, ",", ";", "tab", "space", ":"};
    static const char *const decimals[] = {NULL, ".", ","};
    static const char *const counts[] = {NULL, "0", "1", "3"};
    td_read_options options = {
        .dtype = (td_dtype)(chosen.dtype % TD_DTYPE_END),
        .floats_only = chosen.flags & FLOATS_ONLY,
    };
    if (FUZZED_FORMAT == TD_FILE_CSV) {
        options.columns = CHOOSE(columns, chosen.columns);
        options.delimiter = CHOOSE(delimiters, chosen.delimiter);
        options.decimal = CHOOSE(decimals, chosen.decimal_and_header);
        options.header = (td_header_choice)(chosen.decimal_and_header / 3 % 3);
        options.skip_lines = CHOOSE(counts, chosen.skipped);
        options.skip_footer = CHOOSE(counts, chosen.skipped / 4);
    }
    return options;
}

static int hold(const uint8_t *data, size_t size, bool in_pipe)
{
    int ends[2];
    if (in_pipe)
        td_fuzz_require(pipe(ends) == 0, "there is a pipe");
    else
        ends[0] = ends[1] = memfd_create("fuzz", 0);
    td_fuzz_require(write(ends[1], data, size) == (ssize_t)size, "the input is written");
    if (in_pipe)
        close(ends[1]);
    return ends[0];
}

static td_status read_all(const char *path, choices chosen, td_error *err)
{
    td_read_options options = choose_options(chosen);
    TD_CLEANUP(td_reader_cleanup) td_reader *reader = NULL;
    TD_TRY(td_reader_open(path, &options, &reader, err));
    if (td_reader_format(reader) != FUZZED_FORMAT)
        return TD_OK;
    size_t pass = (chosen.flags & PASS_EVERY_OTHER) != 0;
    for (size_t i = pass; i < td_reader_count(reader); i += 1 + pass) {
        TD_CLEANUP(td_array_clear) td_array array = {0};
        TD_TRY(td_reader_load(reader, i, &array, err));
        td_fuzz_check_array(&array);
    }
    return td_reader_finish(reader, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    choices chosen;
    if (size < sizeof chosen)
        return 0;
    memcpy(&chosen, data, sizeof chosen);
    size -= sizeof chosen;
    int fd = hold(data + sizeof chosen, size, (chosen.flags & FROM_PIPE) && size <= PIPE_ROOM);
    TD_AUTO_FREE char *path = td_format("/proc/self/fd/%d", fd);
    td_error err;
    td_status status = read_all(path, chosen, &err);
    if (status != TD_OK)
        td_fuzz_check_error(status, &err, path);
    close(fd);
    return 0;
}
