/* Writing JSON. */
#pragma once

#include <stdio.h>

/* Prints a JSON string, with its quotes. Bytes that are not UTF-8 become U+FFFD. */
void td_print_json_string(FILE *out, const char *text);
