/* Small text files that people edit: settings, certificates and keys. */
#pragma once

#include "common/error.h"

enum {
    TD_MAX_TEXT_FILE_BYTES = 4 << 20
};

/* Reads and decodes as td_text_decode() does. Free `*text`. A missing file is TD_NOT_FOUND, and one
 * that may not be read TD_DENIED. Messages name the file. */
td_status td_file_read_text(const char *path, char **text, td_error *err);

/* The same for up to `most` bytes, as they are. */
td_status td_file_read(const char *path, size_t most, char **bytes, size_t *size, td_error *err);

/* Fails with "PATH: " and what `errno` says. */
td_status td_file_fail(const char *path, td_error *err);

/* strerror() in lower case, and safe on any thread: use `td_system_text(errno).text`. */
typedef struct td_system_words {
    char text[96];
} td_system_words;
td_system_words td_system_text(int number);
