#include <string.h>

#include "client/formats/csv/table.h"

/* A whole line is one number only if it could not be two, or the user has said what commas are. */
static bool is_lone_number(const td_table *table, const td_csv_cell *cell)
{
    td_notation notation = {table->notation.decimal};
    td_number number;
    if (notation.decimal)
        return td_csv_cell_parse(cell, notation, &number);
    return cell->quoted ||
           (!memchr(cell->text, ' ', cell->length) && !memchr(cell->text, ',', cell->length));
}

/* How many of the row's characters are in values. Cutting a number in two loses one. */
static size_t score_row(const td_table *table, const td_row *row, bool has_rival)
{
    char delimiter = row->start.delimiter;
    if (delimiter == TD_NO_DELIMITER ? !is_lone_number(table, row->cells) : row->count < 2)
        return 0;
    size_t score = 0;
    bool has_text = false;
    for (size_t i = 0; i < row->count; i++) {
        td_csv_cell_kind kind = td_csv_cell_kind_of(&row->cells[i]);
        if (kind == TD_CELL_NUMBER || kind == TD_CELL_KEYWORD)
            score += row->cells[i].length;
        has_text |= kind == TD_CELL_WORD || kind == TD_CELL_DOUBTFUL;
    }
    /* Text has spaces in it, as in "Results 2024" and "12 High Street,3". */
    return delimiter == TD_ANY_SPACE && has_text && has_rival ? 0 : score;
}

static td_status score_delimiter(td_table *table, char delimiter, bool has_rival, size_t *score,
                                 td_error *err)
{
    td_cursor cursor = table->body;
    cursor.delimiter = delimiter;
    *score = 0;
    while (*cursor.at && cursor.line < table->body.line + TD_SAMPLE_ROWS) {
        TD_TRY(td_row_next(&cursor, &table->row, err));
        if (table->row.count > 0)
            *score += score_row(table, &table->row, has_rival);
    }
    return TD_OK;
}

static bool reads_as_one_number(const td_row *row)
{
    const td_csv_cell *last = &row->cells[row->count - 1];
    if (row->count < 2 || row->cells[0].quoted || last->quoted)
        return false;
    td_csv_cell joined = {row->cells[0].text,
                          (size_t)(last->text + last->length - row->cells[0].text)};
    return td_csv_cell_kind_of(&joined) == TD_CELL_NUMBER;
}

/* One column of 1,5 or 1 234 or 1,234,567 looks just like several. Several is what a table means,
 * unless there is a sign of the other: one name right above them, or later cells such as 05. */
static td_status check_split_numbers(td_table *table, td_error *err)
{
    td_cursor cursor = table->body;
    td_row *row = &table->row;
    td_cursor first = {0};
    bool sign = false;
    for (size_t i = 0; i < TD_SAMPLE_ROWS && *cursor.at; i++) {
        TD_TRY(td_row_next(&cursor, row, err));
        if (row->count == 0)
            break;
        if (row->count == 1 && !first.at && td_csv_cell_kind_of(row->cells) != TD_CELL_NUMBER) {
            sign = true;
            continue;
        }
        if (!reads_as_one_number(row))
            return TD_OK;
        if (!first.at) {
            first = row->start;
            sign &= !row->after_gap;
        }
        for (size_t k = 1; k < row->count; k++)
            sign |= row->cells[k].length > 1 && row->cells[k].text[0] == '0' &&
                    row->cells[k].text[1] != '.';
    }
    if (!first.at || !sign)
        return TD_OK;
    return td_fail(
        err, TD_INVALID, "line %zu, column 1: '%s' could be one number or several; give %s for one",
        first.line, td_excerpt_of(first.at, strcspn(first.at, "\n")).text,
        first.delimiter == ',' ? "--delimiter , for several, or the decimal mark with --decimal"
                               : "--delimiter space for several, or --delimiter ';'");
}

td_status td_table_find_delimiter(td_table *table, td_error *err)
{
    static const char candidates[] = {',', '\t', ';', '|', TD_NO_DELIMITER, TD_ANY_SPACE};
    char best = ',';
    size_t best_score = 0;
    for (size_t i = 0; i < sizeof candidates; i++) {
        size_t score;
        TD_TRY(score_delimiter(table, candidates[i], best_score > 0, &score, err));
        if (score > best_score) {
            best = candidates[i];
            best_score = score;
        }
    }
    table->body.delimiter = best;
    if (best == TD_ANY_SPACE)
        return check_split_numbers(table, err);
    if (table->notation.decimal)
        return TD_OK;
    /* Then a comma further down a single column makes a row too long, and not a fraction. */
    table->body.delimiter = (char)(best == TD_NO_DELIMITER ? ',' : best);
    return table->body.delimiter == ',' ? check_split_numbers(table, err) : TD_OK;
}
