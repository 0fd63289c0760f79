/* Walks JSON in place, with what people and Python add to it: NaN, Infinity, True, single quotes,
 * comments and trailing commas.
 *
 * A JSON library would refuse the non-finite values that we print ourselves, and would allocate a
 * node for each element of a tensor. */
#pragma once

#include <stdbool.h>

#include "common/dtype.h"
#include "common/excerpt.h"

enum {
    TD_MAX_NAME_BYTES = 4096
};

typedef struct td_scanner {
    const char *start; /* of a text that ends in a NUL */
    const char *at;
    bool file;          /* places have a line, and null is a missing value */
    size_t extra_depth; /* levels of nesting that are allowed beyond TD_MAX_VALUE_DEPTH */
} td_scanner;

/* Passes white space and comments, and gives the character after them. */
char td_scan_peek(td_scanner *scanner);

/* Passes `wanted` if it is next. */
bool td_scan_take(td_scanner *scanner, char wanted);

/* Passes what follows an item, and says whether another comes before `close`. */
td_status td_scan_next_item(td_scanner *scanner, char close, bool *more, td_error *err);

/* The length of the number or bare word at `at`. */
size_t td_scan_word_length(const char *at);

/* Puts the scanner's place before the message in `err`, and returns its status. */
td_status td_scan_locate(const td_scanner *scanner, td_error *err);

/* Fails with "expected WHAT", what is there instead, and where. */
td_status td_scan_expected(td_scanner *scanner, const char *what, td_error *err);

/* Reads a string of at most TD_MAX_NAME_BYTES, which the caller frees. */
td_status td_scan_string(td_scanner *scanner, char **text, td_error *err);
td_status td_scan_long_string(td_scanner *scanner, char **text, td_error *err); /* of any length */

/* Passes a value of any kind. */
td_status td_scan_skip(td_scanner *scanner, td_error *err);

/* Reads an object. `member` is called at each value, and must pass it. */
typedef td_status td_scan_member(td_scanner *scanner, const char *key, void *state, td_error *err);
td_status td_scan_object(td_scanner *scanner, td_scan_member *member, void *state, td_error *err);

/* The same for a list, with NULL for each key. */
td_status td_scan_list(td_scanner *scanner, td_scan_member *item, void *state, td_error *err);

/* Moves to the value of an object's member. False if there is none, or no sound object. */
bool td_scan_find(td_scanner *scanner, const char *key);

/* Reads a list of at most TD_MAX_RANK whole numbers that are not negative. */
td_status td_scan_sizes(td_scanner *scanner, int64_t *sizes, size_t *count, td_error *err);

/* Fails unless the text ends here. */
td_status td_scan_end(td_scanner *scanner, td_error *err);
