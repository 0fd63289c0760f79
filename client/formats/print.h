/* Tensors and numbers as text. As with stdio, the caller checks the stream for errors. */
#pragma once

#include <stdio.h>

#include "client/formats/array.h"
#include "common/json.h"

typedef enum td_print_style {
    /* One line of nested lists, or a bare value for 0-d: `[[1, 2], [3, 4]]`, `[2.0, NaN]`, `true`.
     * Floats have the fewest digits that read back as the same value of their dtype. An empty
     * tensor that would take more than 65,536 lists is just `[]`. */
    TD_PRINT_PLAIN,
    /* One line of strict JSON, with "NaN", "Infinity" and "-Infinity" as strings:
     * `{"dtype": "int64", "shape": [2], "device": "cpu", "data": [1, 2]}`. Half types have the
     * digits of float32, since a program that parses JSON cannot round to them. */
    TD_PRINT_JSON,
    /* Aligned and shortened, then a line with the dtype, the shape and any device but "cpu". */
    TD_PRINT_TERMINAL,
} td_print_style;

/* Prints a tensor, with no newline after it. `data` may have any alignment, and `info->bytes` is
 * not used. `device` may be NULL, to leave it out. */
void td_print_tensor(FILE *out, td_print_style style, const td_array_info *info, const void *data,
                     const char *device);

/* The same in constant memory, for bytes that come in chunks of any size and alignment. Push all
 * of the tensor's bytes, or fewer to give up, then free the printer, which flushes to `out`. */
typedef struct td_printer td_printer;
td_printer *td_printer_new(FILE *out, td_print_style style, const td_array_info *info,
                           const char *device);
void td_printer_push(td_printer *printer, const void *bytes, size_t size);
void td_printer_free(td_printer *printer); /* takes NULL */

/* A printer of rows of up to 2 dimensions, each with its newline. A vector is one column. */
td_printer *td_printer_new_table(FILE *out, const td_array_info *info, char delimiter);

/* Prints a double as a 0-d float64 is printed; for TD_PRINT_JSON, as its "data" is. */
void td_print_double(FILE *out, td_print_style style, double value);
