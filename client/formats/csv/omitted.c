/* A row of data that is taken for a comment or a gap would shift all the rows below it. */
#include "client/formats/csv/table.h"
#include "common/memory.h"

static bool picks_values(const td_table *table, const td_row *row)
{
    for (size_t k = 0; k < table->picked_count; k++) {
        td_csv_cell_kind kind = td_csv_cell_kind_of(td_row_cell(row, table->picked[k]));
        if (kind == TD_CELL_WORD || kind == TD_CELL_DOUBTFUL)
            return false;
    }
    return true;
}

/* The '#' may start a label, or a spreadsheet's "#NV" or "####" in the place of a value. */
static td_status check_comment(const td_table *table, const td_row *row, td_csv_place place,
                               td_error *err)
{
    const td_csv_cell *first = row->cells;
    bool fits = row->count >= table->width && row->used <= table->width;
    bool one_word = first->length > 1 && first->text[1] != ' ' && first->text[1] != '\t';
    bool is_header =
        table->options->header == TD_HEADER_PRESENT && first->line == table->header.start.line;
    if (row->start.hash_rows != TD_ROWS_DETECT || !fits || is_header ||
        !(picks_values(table, row) || (one_word && place != TD_PLACE_TOP)))
        return TD_OK;
    return td_fail(err, TD_INVALID,
                   "line %zu, column 1: '%s' could start a comment or a row of data; give "
                   "--hash-rows skip or --hash-rows keep",
                   first->line, td_csv_cell_excerpt(first).text);
}

/* A row of missing values has its delimiters, so a bare line can be one only in a single column.
 * Spreadsheets often save empty rows below a table, so those are in doubt only if it has gaps. */
static td_status check_empty(const td_table *table, const td_row *row, td_csv_place place,
                             td_error *err)
{
    bool bare = row->count == 1;
    if (table->empty_rows != TD_ROWS_DETECT || row->count < table->width ||
        (bare && place != TD_PLACE_MIDDLE) || (place == TD_PLACE_BOTTOM && !table->has_empty_cells))
        return TD_OK;
    return td_fail(err, TD_INVALID,
                   "line %zu, column 1: this empty row could be missing values or a gap; give "
                   "--empty-rows keep to read it as NaN, or --empty-rows skip",
                   row->start.line);
}

td_status td_table_check_omitted(const td_table *table, td_cursor cursor, const char *stop,
                                 td_csv_place place, td_error *err)
{
    TD_CLEANUP(td_row_clear) td_row row = {0};
    while (cursor.at < stop) {
        if (td_cursor_at_comment(&cursor)) {
            /* A quote in a comment does not carry it on to the next line. */
            td_cursor copy = cursor;
            td_cursor_pass_line(&cursor);
            TD_TRY(td_row_split(&copy, &row, err));
            TD_TRY(check_comment(table, &row, place, err));
        } else {
            TD_TRY(td_row_split(&cursor, &row, err));
            TD_TRY(check_empty(table, &row, place, err));
        }
    }
    return TD_OK;
}
