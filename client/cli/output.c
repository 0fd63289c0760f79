#include "client/cli/output.h"

#include <inttypes.h>
#include <string.h>

#include "common/memory.h"
#include "common/text.h"

td_array_info td_tensor_info(const tensord_tensor *tensor)
{
    td_array_info info = {.dtype = (td_dtype)tensor->dtype,
                          .rank = TD_MIN(tensor->rank, TD_MAX_RANK),
                          .bytes = tensor->bytes};
    for (size_t i = 0; i < info.rank; i++)
        info.shape[i] = tensor->shape[i];
    return info;
}

void td_text_print(FILE *out, td_print_style style, const char *text)
{
    if (style == TD_PRINT_JSON)
        td_print_json_string(out, text);
    else if (style == TD_PRINT_TERMINAL)
        td_print_visible(out, text, true);
    else
        fputs(text, out);
}

static void print_items(FILE *out, td_print_style style, const tensord_value *value);

/* Recursion is bounded by TENSORD_MAX_DEPTH. */
static void print_value(FILE *out, td_print_style style, const tensord_value *value,
                        bool nested) // NOLINT(misc-no-recursion)
{
    td_print_style text_style = nested ? TD_PRINT_JSON : style;
    switch (tensord_value_kind(value)) {
    case TENSORD_KIND_NULL:
        fputs("null", out);
        break;
    case TENSORD_KIND_BOOLEAN:
        fputs(tensord_value_boolean(value) ? "true" : "false", out);
        break;
    case TENSORD_KIND_INTEGER:
        fprintf(out, "%" PRId64, tensord_value_integer(value));
        break;
    case TENSORD_KIND_REAL:
        td_print_double(out, style, tensord_value_real(value));
        break;
    case TENSORD_KIND_TEXT:
        td_text_print(out, text_style, tensord_value_text(value));
        break;
    case TENSORD_KIND_REFERENCE:
        td_text_print(out, text_style, tensord_ref_text(tensord_value_ref(value)));
        break;
    case TENSORD_KIND_TENSOR: {
        const tensord_tensor *tensor = tensord_value_tensor(value);
        td_array_info info = td_tensor_info(tensor);
        td_print_tensor(out, style, &info, tensor->data, tensor->device);
        break;
    }
    case TENSORD_KIND_LIST:
    case TENSORD_KIND_MAP:
        print_items(out, style == TD_PRINT_TERMINAL ? TD_PRINT_PLAIN : style, value);
        break;
    }
}

static void print_items(FILE *out, td_print_style style,
                        const tensord_value *value) // NOLINT(misc-no-recursion)
{
    bool map = tensord_value_kind(value) == TENSORD_KIND_MAP;
    fputc(map ? '{' : '[', out);
    for (size_t i = 0; i < tensord_value_count(value); i++) {
        const tensord_value *item = tensord_value_item(value, i);
        fputs(i ? ", " : "", out);
        if (map) {
            td_print_json_string(out, tensord_value_key(item));
            fputs(": ", out);
        }
        print_value(out, style, item, true);
    }
    fputc(map ? '}' : ']', out);
}

static bool is_list_of_references(const tensord_value *value)
{
    size_t count = tensord_value_kind(value) == TENSORD_KIND_LIST ? tensord_value_count(value) : 0;
    for (size_t i = 0; i < count; i++) {
        if (tensord_value_kind(tensord_value_item(value, i)) != TENSORD_KIND_REFERENCE)
            return false;
    }
    return count > 0;
}

void td_value_print(FILE *out, td_print_style style, const tensord_value *value)
{
    if (style == TD_PRINT_JSON || !is_list_of_references(value)) {
        print_value(out, style, value, false);
        return;
    }
    /* As another command takes it. */
    for (size_t i = 0; i < tensord_value_count(value); i++) {
        fputs(i ? "," : "", out);
        print_value(out, style, tensord_value_item(value, i), false);
    }
}

void td_print_error(const char *message)
{
    /* A traceback starts with the first indented line. Any earlier line feed is part of a name. */
    const char *traceback = strchrnul(message, '\n');
    while (*traceback && traceback[1] != ' ' && traceback[1] != '\t')
        traceback = strchrnul(traceback + 1, '\n');
    TD_AUTO_FREE char *cause = td_format("%.*s", (int)(traceback - message), message);
    TD_AUTO_FREE char *line = td_text_visible(cause, false);
    TD_AUTO_FREE char *rest = td_text_visible(traceback, true);
    /* One write, so that the messages of parallel commands do not mix. */
    fprintf(stderr, "tensorctl: %s%s\n", line, rest);
}

td_short_text td_size_text(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < TD_COUNT(units); unit++)
        size /= 1024;
    td_short_text words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit ? 1 : 0, size, units[unit]);
    return words;
}

td_short_text td_duration_text(double seconds)
{
    static const struct {
        double seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    size_t unit = 0;
    while (unit + 1 < TD_COUNT(units) && seconds < 2 * units[unit].seconds)
        unit++;
    td_short_text words;
    snprintf(words.text, sizeof words.text, "%.0f%c", seconds / units[unit].seconds,
             units[unit].letter);
    return words;
}
