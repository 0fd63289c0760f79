#include "client/formats/csv/cell.h"

#include <string.h>

#include "common/memory.h"
#include "common/text.h"

enum {
    LONGEST_NUMBER = 400, /* a double in full, with no exponent */
    GROUP = 3,
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* How long the one of `words` is that the text starts with, or 0. */
static size_t match(const char *at, const char *end, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(words[i]);
        if (length <= (size_t)(end - at) && memcmp(at, words[i], length) == 0)
            return length;
    }
    return 0;
}

bool td_csv_cell_equals(const td_csv_cell *cell, const char *text, size_t length, bool any_case)
{
    if (cell->length != length)
        return false;
    for (size_t i = 0; i < length; i++) {
        int lower = text[i] | 0x20;
        bool letter = any_case && lower >= 'a' && lower <= 'z';
        if (letter ? lower != (cell->text[i] | 0x20) : text[i] != cell->text[i])
            return false;
    }
    return true;
}

bool td_csv_cell_is_missing(const td_csv_cell *cell)
{
    static const char *const words[] = {"NA",   "na",   "N/A",  "n/a",  "#N/A",
                                        "<NA>", "null", "NULL", "None", "?"};
    return match(cell->text, cell->text + cell->length, words, TD_COUNT(words)) == cell->length;
}

static size_t group_mark_length(const char *at, const char *end, td_notation notation)
{
    static const char *const marks[] = {"'", "\u2019", "\u00a0", "\u202f", "\u2009"};
    if (*at == (notation.decimal == '.' ? ',' : '.') || (*at == ' ' && notation.plain_space))
        return 1;
    return match(at, end, marks, TD_COUNT(marks));
}

/* Copies the digits before the decimal mark. Gives NULL if they are grouped, but not in threes. */
static char *copy_whole_part(const char **text, const char *end, td_notation notation, char *out)
{
    const char *at = *text;
    const char *first_mark = NULL;
    for (;;) {
        const char *group = at;
        while (at < end && is_digit(*at))
            *out++ = *at++;
        if (first_mark && at - group != GROUP)
            return NULL;
        size_t mark = at < end ? group_mark_length(at, end, notation) : 0;
        if (mark == 0)
            break;
        if (first_mark ? *at != *first_mark : at == group || at - group > GROUP || *group == '0')
            return NULL;
        first_mark = at;
        at += mark;
    }
    *text = at;
    return out;
}

bool td_csv_cell_parse(const td_csv_cell *cell, td_notation notation, td_number *number)
{
    static const char *const minus_signs[] = {"-", "\u2212", "\u2013"};
    if (notation.decimal == '.' && td_number_parse(cell->text, cell->length, number))
        return true;
    if (cell->length == 0 || cell->length > LONGEST_NUMBER)
        return false;

    char plain[LONGEST_NUMBER];
    char *out = plain;
    const char *at = cell->text;
    const char *end = at + cell->length;
    size_t minus = match(at, end, minus_signs, TD_COUNT(minus_signs));
    if (minus > 0 || *at == '+') {
        *out++ = minus > 0 ? '-' : '+';
        at += TD_MAX(minus, 1);
    }
    out = copy_whole_part(&at, end, notation, out);
    if (!out || end[-1] == ',')
        return false;
    for (; at < end; at++) {
        if (*at == '.' && notation.decimal != '.')
            return false;
        *out++ = (char)(*at == notation.decimal ? '.' : *at);
    }
    return td_number_parse(plain, (size_t)(out - plain), number);
}

/* No letter comes before its first digit or its end; or it is a spreadsheet's error. */
static bool is_doubtful(const td_csv_cell *cell)
{
    const char *end = cell->text + cell->length;
    if (cell->text[0] == '#')
        return end[-1] == '!' || end[-1] == '?' || (cell->length > 1 && is_digit(cell->text[1]));
    size_t length;
    for (const char *at = cell->text; at < end && !is_digit(*at); at += length) {
        uint32_t c;
        length = td_utf8_read(at, (size_t)(end - at), &c);
        bool symbol = c < 0xc0 || (c >= 0x2000 && c < 0x2c00) || (c >= 0xff00 && c < 0xff20);
        if (length == 0 || !symbol || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'))
            return false;
    }
    return true;
}

td_csv_cell_kind td_csv_cell_kind_of(const td_csv_cell *cell)
{
    if (td_csv_cell_is_missing(cell))
        return cell->length == 0 ? TD_CELL_BLANK : TD_CELL_KEYWORD;
    td_number number;
    if (!td_csv_cell_parse(cell, (td_notation){'.', true}, &number) &&
        !td_csv_cell_parse(cell, (td_notation){',', true}, &number))
        return is_doubtful(cell) ? TD_CELL_DOUBTFUL : TD_CELL_WORD;
    return cell->text[cell->length - 1] > '9' ? TD_CELL_KEYWORD : TD_CELL_NUMBER;
}
