#include "client/formats/literal.h"

#include <string.h>

#include "client/formats/scanner.h"

td_literal_kind td_literal_classify(const char *text)
{
    td_number number;
    if (text[0] == '[')
        return TD_LITERAL_LIST;
    if (strcmp(text, "null") == 0 || strcmp(text, "None") == 0)
        return TD_LITERAL_NULL;
    return td_number_parse(text, strlen(text), &number) ? TD_LITERAL_SCALAR : TD_LITERAL_NONE;
}

static td_status parse(const char *text, td_dtype dtype, td_dtype float_dtype, td_array *array,
                       td_error *err)
{
    td_scanner scanner = {text, text};
    td_status status = td_scan_array(&scanner, dtype, float_dtype, array, err);
    if (status == TD_OK)
        status = td_scan_end(&scanner, err);
    if (status == TD_OK)
        return TD_OK;
    td_array_clear(array);
    return td_error_prefix(err, "'%s'", td_excerpt_of_name(text).text);
}

td_status td_literal_parse(const char *text, td_dtype dtype, td_array *array, td_error *err)
{
    return parse(text, dtype, TD_FLOAT64, array, err);
}

td_status td_literal_parse_tensor(const char *text, td_dtype dtype, td_array *array, td_error *err)
{
    return parse(text, dtype, TD_FLOAT32, array, err);
}
