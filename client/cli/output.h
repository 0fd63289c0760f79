/* Results and messages as text. */
#pragma once

#include <tensord.h>

#include "client/formats/print.h"

/* With no newline after it. Lists and maps are JSON-like, on one line. */
void td_value_print(FILE *out, td_print_style style, const tensord_value *value);

/* A reference or an id: bare, or as a JSON string. */
void td_text_print(FILE *out, td_print_style style, const char *text);

/* Prints "tensorctl: MESSAGE" to standard error. Control characters are escaped, so that it is one
 * line, except that indented lines, which are a traceback, stay lines. */
void td_print_error(const char *message);

td_array_info td_tensor_info(const tensord_tensor *tensor);

/* For people: "1.5 MiB", "3m". `.text` lives to the end of the statement. */
typedef struct td_short_text {
    char text[32];
} td_short_text;
td_short_text td_size_text(uint64_t bytes);
td_short_text td_duration_text(double seconds);
