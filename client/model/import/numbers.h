/* Arithmetic on plain numbers: done at once on constants, and otherwise by an instruction. */
#pragma once

#include "client/model/import/importer.h"

/* `op` is an instruction such as "$add". As in Python, that also joins lists, and "$mul" repeats
 * one. Comparisons take any constants. */
td_term td_number_binary(td_importer *im, const char *op, td_term a, td_term b);

/* Calls such an instruction, or the function of Python or sympy that has this name. False if there
 * is no such thing. */
bool td_number_call(td_importer *im, const char *name, const td_term *args, size_t count,
                    td_term *result);

/* Reads all of a text, which may also be Infinity or NaN. */
bool td_term_parse_number(const char *text, size_t length, td_term *term);

/* Python's truth of anything but a value of the program. */
bool td_term_is_true(td_term term);

bool td_terms_equal(td_term a, td_term b);
