#include "client/formats/format.h"

#include <string.h>

static const char *const names[] = {
    [TD_FILE_NPY] = "npy", [TD_FILE_NPZ] = "npz", [TD_FILE_SAFETENSORS] = "safetensors",
    [TD_FILE_CSV] = "csv", [TD_FILE_TSV] = "tsv", [TD_FILE_JSON] = "json",
    [TD_FILE_IDX] = "idx",
};

const char *td_file_format_name(td_file_format format)
{
    return names[format];
}

bool td_file_format_has_names(td_file_format format)
{
    return format == TD_FILE_NPZ || format == TD_FILE_SAFETENSORS || format == TD_FILE_JSON;
}

/* Takes `word`, in either case, and the dot before it off the end of the first `*length` bytes. */
static bool strip_extension(const char *text, size_t *length, const char *word, bool needs_dot)
{
    size_t size = strlen(word);
    if (*length < size)
        return false;
    size_t start = *length - size;
    for (size_t i = 0; i < size; i++)
        if ((text[start + i] | 0x20) != word[i])
            return false;
    if (start > 0 ? text[start - 1] != '.' : needs_dot)
        return false;
    *length = start > 0 ? start - 1 : 0;
    return true;
}

td_status td_file_type_choose(const char *path, const char *format, td_file_type *type,
                              td_error *err)
{
    static const char choices[] = "npy, npz, safetensors, csv, tsv or json, with .gz or without";
    const char *text = format ? format : path;
    size_t length = strlen(text);
    type->gzip = strip_extension(text, &length, "gz", true);
    for (td_file_format known = 0; known < TD_FILE_IDX; known++) {
        type->format = known;
        size_t rest = length;
        if (strip_extension(text, &rest, names[known], !format) && (!format || rest == 0))
            return TD_OK;
    }
    if (format)
        return td_fail(err, TD_INVALID, "cannot write the format '%s': choose %s", format, choices);
    return td_fail(err, TD_INVALID, "%s: the name does not say what to write: end it in %s, %s",
                   path, choices, "or give --format");
}
