/* Decodes text files through iconv, and checks and escapes UTF-8. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "common/error.h"

/* Decodes a whole file into UTF-8 with LF line ends and no byte-order mark. It may be UTF-8,
 * UTF-16 or UTF-32 in either order, with or without a mark, or else Windows-1252; its lines may
 * end in LF, CRLF or CR. `*text` ends in its only NUL, and the caller frees it. `length` may be
 * NULL. Fails with TD_INVALID, naming the line, on a NUL or a damaged character. */
td_status td_text_decode(const void *bytes, size_t size, char **text, size_t *length,
                         td_error *err);

/* The size of the byte-order mark that starts the bytes: 0 for none, and 3 only for UTF-8. */
size_t td_text_mark_size(const void *bytes, size_t size);

/* Whether the first bytes of a file could begin text: once decoded, they hold no control
 * characters but those of white space. */
bool td_text_is_plausible(const void *bytes, size_t size);

/* Strict: no overlong forms, no surrogates, nothing past U+10FFFF. A NUL is valid. */
bool td_text_is_utf8(const void *bytes, size_t size);

/* The length of the UTF-8 character at `bytes`, or 0 if there is no valid one. */
size_t td_utf8_read(const void *bytes, size_t size, uint32_t *character);

/* Writes a character of at most U+10FFFF as one to four bytes, and returns how many. */
size_t td_utf8_write(uint32_t character, char *out);

/* Whether a terminal may act on it instead of showing it: a control character, a separator of
 * lines, or a mark that changes the direction of text. */
bool td_character_is_control(uint32_t character);

/* Prints such characters, and bytes that are not UTF-8, as \n, \x1b or \u202e. With `keep_lines`,
 * line feeds and tabs stay as they are. */
void td_print_visible(FILE *out, const char *text, bool keep_lines);

/* The same as a string, which the caller frees. */
char *td_text_visible(const char *text, bool keep_lines);
