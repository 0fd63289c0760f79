/* A piece of a file, made safe for a message: one short line of UTF-8 with no control characters.
 * `td_excerpt_of(...).text` lives to the end of the statement. */
#pragma once

#include <stddef.h>

typedef struct td_excerpt {
    char text[96];
} td_excerpt;

td_excerpt td_excerpt_of(const char *text, size_t length);
td_excerpt td_excerpt_of_name(const char *name);
