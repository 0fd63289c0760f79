#include "tests/fuzz/checks.h"

#include <math.h>
#include <string.h>

#include "client/formats/literal.h"
#include "client/formats/number.h"
#include "client/formats/print.h"
#include "common/memory.h"
#include "common/text.h"

enum {
    MOST_PRINTED = 512 /* elements or empty lists, to keep the runs quick */
};

void td_fuzz_check_error(td_status status, const td_error *err, const char *prefix)
{
    const char *message = err->message;
    td_fuzz_require(status == err->status, "the status is that of the error");
    td_fuzz_require(status == TD_INVALID || status == TD_UNSUPPORTED || status == TD_LIMIT,
                    message);
    td_fuzz_require(strncmp(message, prefix, strlen(prefix)) == 0, message);
    td_fuzz_require(!strpbrk(message, "\n\r\033") && td_text_is_utf8(message, strlen(message)),
                    message);
}

static char *printed(const td_array *array, td_print_style style)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    td_fuzz_require(out != NULL, "there is memory");
    td_print_tensor(out, style, &array->info, array->data, NULL);
    fclose(out);
    return text;
}

void td_fuzz_check_array(const td_array *array)
{
    const td_array_info *info = &array->info;
    td_error err;
    uint64_t bytes;
    td_status status = td_shape_bytes(info->dtype, info->rank, info->shape, &bytes, &err);
    td_fuzz_require(status == TD_OK && bytes == info->bytes, "the bytes are those of the shape");
    free(printed(array, TD_PRINT_TERMINAL));
    int64_t items = 1;
    for (size_t i = 0; i < info->rank; i++)
        items *= TD_MAX(info->shape[i], 1);
    /* Other blocks can stand for the same values. */
    if (items > MOST_PRINTED || td_dtype_has_blocks(info->dtype))
        return;

    TD_AUTO_FREE char *text = printed(array, TD_PRINT_PLAIN);
    TD_CLEANUP(td_array_clear) td_array again = {0};
    td_fuzz_require(td_literal_parse(text, info->dtype, &again, &err) == TD_OK, text);
    td_fuzz_require(again.info.bytes == bytes, text);
    size_t size = td_dtype_size(info->dtype);
    for (size_t at = 0; at < bytes; at += size) {
        const char *before = (const char *)array->data + at;
        const char *after = (const char *)again.data + at;
        td_fuzz_require(memcmp(before, after, size) == 0 ||
                            (isnan(td_number_load(info->dtype, before).real) &&
                             isnan(td_number_load(info->dtype, after).real)),
                        text);
    }
}
