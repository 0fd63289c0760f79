#include "client/formats/print.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/formats/chunks.h"
#include "client/formats/digits.h"
#include "client/formats/number.h"
#include "client/formats/preview.h"
#include "common/excerpt.h"

enum {
    MOST_EMPTY_LISTS = 65536,
    /* An element with its quotes, and all that can stand between it and the next. */
    LONGEST_ITEM = TD_DIGITS_SIZE + 2 * TD_MAX_RANK + 4,
};

struct td_printer {
    FILE *out;
    td_print_style style;
    char delimiter; /* for a table; otherwise NUL */
    td_dtype given; /* a quantized tensor is printed as the float32 that it stands for */
    td_array_info info;
    char *device;
    td_preview *preview;
    td_chunks chunks;
    uint64_t left; /* elements */
    int64_t place[TD_MAX_RANK];
};

static size_t write_element(td_print_style style, td_dtype dtype, const void *element, char *out)
{
    if (style != TD_PRINT_JSON || !td_dtype_is_floating(dtype))
        return td_digits_of_element(dtype, element, out);
    double value = td_number_load(dtype, element).real;
    if (!isfinite(value)) {
        size_t length = td_digits_of_element(dtype, element, out + 1);
        out[0] = out[length + 1] = '"';
        return length + 2;
    }
    if (dtype == TD_FLOAT64)
        return td_digits_of_element(dtype, element, out);
    return td_digits_of_element(TD_FLOAT32, &(float){(float)value}, out);
}

/* Moves on one element, and writes what stands before the next. */
static char *write_separator(td_printer *printer, char *out)
{
    size_t rank = printer->info.rank;
    size_t closed = 0;
    for (; closed < rank; closed++) {
        size_t dim = rank - 1 - closed;
        if (++printer->place[dim] < printer->info.shape[dim])
            break;
        printer->place[dim] = 0;
    }
    if (printer->delimiter) {
        *out++ = (char)(rank == 2 && closed == 0 ? printer->delimiter : '\n');
        return out;
    }
    for (size_t i = 0; i < closed; i++)
        *out++ = ']';
    if (closed == rank)
        return out;
    *out++ = ',';
    *out++ = ' ';
    for (size_t i = 0; i < closed; i++)
        *out++ = '[';
    return out;
}

static void print_elements(td_printer *printer, const char *elements, size_t count)
{
    char text[8192];
    char *end = text;
    for (size_t i = 0; i < count; i++, elements += td_dtype_size(printer->info.dtype)) {
        end += write_element(printer->style, printer->info.dtype, elements, end);
        end = write_separator(printer, end);
        if (i + 1 == count || end > text + sizeof text - LONGEST_ITEM) {
            fwrite(text, 1, (size_t)(end - text), printer->out);
            end = text;
        }
    }
}

static void print_shape(FILE *out, const td_array_info *info)
{
    fputc('[', out);
    for (size_t i = 0; i < info->rank; i++)
        fprintf(out, "%s%" PRId64, i > 0 ? ", " : "", info->shape[i]);
    fputc(']', out);
}

static void print_empty_lists(FILE *out, const int64_t *shape)
{
    fputc('[', out);
    for (int64_t i = 0; i < shape[0]; i++) {
        fputs(i > 0 ? ", " : "", out);
        print_empty_lists(out, shape + 1);
    }
    fputc(']', out);
}

static void print_empty(const td_printer *printer)
{
    uint64_t lists = 1;
    for (const int64_t *size = printer->info.shape; *size > 0; size++)
        lists *= (uint64_t)*size;
    if (lists > MOST_EMPTY_LISTS || printer->style == TD_PRINT_TERMINAL)
        fputs("[]", printer->out);
    else
        print_empty_lists(printer->out, printer->info.shape);
}

static void print_json_opening(const td_printer *printer)
{
    fprintf(printer->out, "{\"dtype\": \"%s\", \"shape\": ", td_dtype_name(printer->given));
    print_shape(printer->out, &printer->info);
    if (printer->device) {
        fputs(", \"device\": ", printer->out);
        td_print_json_string(printer->out, printer->device);
    }
    fputs(", \"data\": ", printer->out);
}

static void print_closing(const td_printer *printer)
{
    if (printer->style == TD_PRINT_JSON)
        fputc('}', printer->out);
    if (printer->style != TD_PRINT_TERMINAL)
        return;
    if (printer->preview)
        td_preview_print(printer->preview, printer->out);
    fprintf(printer->out, "\n%s ", td_dtype_name(printer->given));
    print_shape(printer->out, &printer->info);
    if (printer->device && strcmp(printer->device, "cpu") != 0)
        fprintf(printer->out, " on %s", td_excerpt_of_name(printer->device).text);
}

static td_printer *new_printer(FILE *out, td_print_style style, const td_array_info *info)
{
    td_printer *printer = TD_NEW(td_printer);
    *printer = (td_printer){out, style, .given = info->dtype, .info = *info, .left = 1};
    printer->chunks.element_size = td_traits(info->dtype)->block_bytes;
    if (td_dtype_has_blocks(info->dtype))
        printer->info.dtype = TD_FLOAT32;
    for (size_t i = 0; i < info->rank; i++)
        printer->left *= (uint64_t)info->shape[i];
    return printer;
}

td_printer *td_printer_new_table(FILE *out, const td_array_info *info, char delimiter)
{
    td_printer *printer = new_printer(out, TD_PRINT_PLAIN, info);
    printer->delimiter = delimiter;
    return printer;
}

td_printer *td_printer_new(FILE *out, td_print_style style, const td_array_info *info,
                           const char *device)
{
    td_printer *printer = new_printer(out, style, info);
    printer->device = td_strdup(device);
    if (style == TD_PRINT_JSON)
        print_json_opening(printer);
    if (printer->left == 0) {
        print_empty(printer);
        print_closing(printer);
    } else if (style == TD_PRINT_TERMINAL) {
        printer->preview = td_preview_new(&printer->info);
    } else {
        for (size_t i = 0; i < info->rank; i++)
            fputc('[', out);
    }
    return printer;
}

static void push_elements(void *self, const void *elements, size_t count)
{
    td_printer *printer = self;
    if (printer->left == 0)
        return;
    count = TD_MIN(count, printer->left);
    if (printer->preview)
        td_preview_push(printer->preview, elements, count);
    else
        print_elements(printer, elements, count);
    printer->left -= count;
    if (printer->left == 0)
        print_closing(printer);
}

void td_printer_push(td_printer *printer, const void *bytes, size_t size)
{
    if (printer->given != printer->info.dtype) {
        td_chunks_widen(&printer->chunks, printer->given, bytes, size, push_elements, printer);
        return;
    }
    for (const char *rest = bytes; size > 0 && printer->left > 0;) {
        const void *elements;
        size_t count = td_chunks_take(&printer->chunks, &rest, &size, &elements);
        push_elements(printer, elements, count);
    }
}

void td_printer_free(td_printer *printer)
{
    if (!printer)
        return;
    td_preview_free(printer->preview);
    free(printer->device);
    free(printer);
}

void td_print_tensor(FILE *out, td_print_style style, const td_array_info *info, const void *data,
                     const char *device)
{
    td_printer *printer = td_printer_new(out, style, info, device);
    td_printer_push(printer, data, td_dtype_bytes(printer->given, printer->left));
    td_printer_free(printer);
}

void td_print_double(FILE *out, td_print_style style, double value)
{
    char text[LONGEST_ITEM];
    fwrite(text, 1, write_element(style, TD_FLOAT64, &value, text), out);
}
