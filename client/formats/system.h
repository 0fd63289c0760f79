/* System calls on files, carried through to the end and with our errors. */
#pragma once

#include <stdint.h>

#include "common/error.h"

enum {
    TD_NO_OFFSET = -1 /* at the descriptor's own position, as a pipe needs */
};

/* Fails with "cannot DOING: " and the words and status that suit `errno`. */
td_status td_system_fail(td_error *err, const char *doing);

/* Reads at least one byte, unless the file has ended. */
td_status td_system_read(int fd, int64_t offset, void *buffer, size_t size, size_t *got,
                         td_error *err);
td_status td_system_write(int fd, int64_t offset, const void *bytes, size_t size, td_error *err);

/* Opens a file that has no name, in $TMPDIR or else /var/tmp: /tmp is often memory. */
td_status td_system_scratch(int *fd, td_error *err);
