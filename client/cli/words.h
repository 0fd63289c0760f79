/* Splitting and quoting words. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "common/error.h"

/* Starts zeroed, and may be reused. Free `items`. */
typedef struct td_words {
    char **items;
    size_t count;
    size_t capacity;
} td_words;

/* Splits a line in place as a shell would, with quotes, backslashes and '#' comments, but with no
 * expansion. A literal list stays one word even if it has spaces. */
td_status td_words_split(td_words *words, char *line, td_error *err);

/* The items of "a,b,c", in one block to free. With `nested`, commas inside brackets do not count.
 */
char **td_split_commas(const char *text, bool nested, size_t *count);

/* Prints a word so that a shell reads it back unchanged. */
void td_word_print_quoted(FILE *out, const char *word);
