#include "client/formats/literal.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/formats/values.h"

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

typedef struct nest {
    td_scanner *scanner;
    td_values values;
    td_array_info *info; /* sizes are -1 until the first list at their depth has closed */
    bool rank_known;
} nest;

static td_status scan_number(nest *lists, td_error *err)
{
    td_scanner *scanner = lists->scanner;
    const char *word = scanner->at;
    size_t length = td_scan_word_length(word);
    /* Strict JSON has to quote "NaN", and some exporters quote every number. */
    size_t quotes = length >= 2 && strchr("\"'", word[0]) && word[length - 1] == word[0];
    td_number number;
    if (scanner->file && length == 4 && (!memcmp(word, "null", 4) || !memcmp(word, "None", 4)))
        number = td_number_of_real(NAN);
    else if (!td_number_parse(word + quotes, length - 2 * quotes, &number))
        return td_scan_expected(scanner, "a number", err);
    if (td_values_add(&lists->values, number, word, length, err) != TD_OK)
        return td_scan_locate(scanner, err);
    scanner->at += length;
    return TD_OK;
}

static td_status scan_nested(nest *lists, size_t depth, td_error *err)
{
    td_scanner *scanner = lists->scanner;
    td_array_info *info = lists->info;
    char first = td_scan_peek(scanner);
    if (!lists->rank_known && first == '[') {
        if (depth == TD_MAX_RANK)
            return td_fail(err, TD_LIMIT, "lists are nested past the limit of %d dimensions",
                           TD_MAX_RANK);
        info->shape[info->rank++] = -1;
    }
    if (depth == info->rank) {
        lists->rank_known = true;
        if (first == '[')
            return td_scan_expected(scanner, "a number, or the lists are ragged", err);
        return scan_number(lists, err);
    }

    td_scanner opening = *scanner;
    if (!td_scan_take(scanner, '['))
        return td_scan_expected(scanner, "a list, or the lists are ragged", err);
    int64_t count = 0;
    for (bool more = !td_scan_take(scanner, ']'); more; count++) {
        TD_TRY(scan_nested(lists, depth + 1, err));
        TD_TRY(td_scan_next_item(scanner, ']', &more, err));
    }
    lists->rank_known = true;
    if (info->shape[depth] >= 0 && info->shape[depth] != count) {
        td_error_set(err, TD_INVALID,
                     "the lists are ragged: this one has length %" PRId64 ", the first %" PRId64,
                     count, info->shape[depth]);
        return td_scan_locate(&opening, err);
    }
    info->shape[depth] = count;
    return TD_OK;
}

td_status td_scan_array(td_scanner *scanner, td_dtype dtype, td_dtype float_dtype, td_array *array,
                        td_error *err)
{
    *array = (td_array){0};
    nest lists = {scanner, {dtype, float_dtype, scanner->file}, &array->info};
    td_status status = scan_nested(&lists, 0, err);
    if (status == TD_OK) {
        status = td_values_finish(&lists.values, array, err);
        if (lists.values.rounded.text)
            td_scan_locate(&(td_scanner){scanner->start, lists.values.rounded.text, scanner->file},
                           err);
    }
    td_values_clear(&lists.values);
    return status;
}
