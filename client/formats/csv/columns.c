#include <string.h>

#include "client/formats/csv/table.h"
#include "common/memory.h"
#include "common/suggest.h"

td_status td_table_locate(const td_table *table, size_t line, size_t column, td_error *err)
{
    const td_csv_cell *name = td_row_cell(&table->header, column);
    if (name->length == 0)
        return td_error_prefix(err, "line %zu, column %zu", line, column + 1);
    return td_error_prefix(err, "line %zu, column %zu (%s)", line, column + 1,
                           td_csv_cell_excerpt(name).text);
}

typedef struct survey {
    bool *has_values; /* for each column */
    size_t room;      /* how many there can be */
    size_t room_line; /* the row that says so */
    size_t shortest, shortest_line;
    int64_t first_number;
    bool numbered; /* the first column counts the rows, from 0 or from 1 */
} survey;

static td_status ragged(const td_table *table, size_t line, size_t cells, size_t other_line,
                        size_t other_cells, td_error *err)
{
    const char *remedy = "fill it with NA, or leave notes out with --skip-lines or --skip-footer";
    bool commas = table->body.delimiter == ',';
    if (commas && TD_MAX(cells, other_cells) == 2)
        remedy = "give --decimal , for decimal commas, or leave notes out with --skip-lines or "
                 "--skip-footer";
    else if (commas && cells > other_cells)
        remedy = "quote numbers that have commas, or start lower with --skip-lines";
    else if (cells > other_cells)
        remedy = "correct it, or give --delimiter or --skip-lines";
    return td_fail(err, TD_INVALID,
                   "line %zu, column %zu: the row has %zu cell%s, but line %zu has %zu; %s", line,
                   TD_MIN(cells, other_cells) + 1, cells, cells == 1 ? "" : "s", other_line,
                   other_cells, remedy);
}

/* The value of a cell that could number a row, or else -1. */
static int64_t row_number(const td_csv_cell *cell)
{
    td_number number;
    bool parsed = td_number_parse(cell->text, cell->length, &number);
    return parsed && number.kind == TD_NUMBER_INTEGER && number.exact ? number.integer : -1;
}

static td_status survey_row(td_table *table, const td_row *row, survey *found, td_error *err)
{
    if (table->rows == 0) {
        const td_row *model = table->header_is_row ? &table->header : row;
        found->room = model->count;
        found->room_line = model->start.line;
        found->has_values = TD_NEW_ARRAY(bool, found->room);
    }
    if (row->used > found->room)
        return ragged(table, row->start.line, row->used, found->room_line, found->room, err);
    if (table->rows == 0 || row->count < found->shortest) {
        found->shortest = row->count;
        found->shortest_line = row->start.line;
    }
    table->width = TD_MAX(table->width, row->used);
    for (size_t i = 0; i < row->used; i++)
        found->has_values[i] |= row->cells[i].length > 0;

    if (table->rows == 0)
        found->first_number = row_number(row->cells) == 1;
    found->numbered =
        found->numbered && row_number(row->cells) == found->first_number + (int64_t)table->rows;
    table->rows++;
    return TD_OK;
}

static td_status survey_rows(td_table *table, survey *found, td_error *err)
{
    td_cursor cursor = table->body;
    table->width = TD_MAX(table->header.used, 1);
    for (;;) {
        TD_TRY(td_row_next(&cursor, &table->row, err));
        if (table->row.count == 0)
            break;
        TD_TRY(survey_row(table, &table->row, found, err));
    }
    if (table->rows == 0 && table->header_is_row)
        return td_fail(err, TD_INVALID, "it has no rows of numbers below line %zu ('%s')",
                       table->header.start.line, td_csv_cell_excerpt(table->header.cells).text);
    if (table->rows == 0)
        return td_fail(err, TD_INVALID, "it has no rows of numbers");
    if (found->shortest < table->width)
        return ragged(table, found->shortest_line, found->shortest, found->room_line, table->width,
                      err);
    return TD_OK;
}

static td_status pick(td_table *table, size_t column, td_error *err)
{
    if (table->picked_count == TD_MAX_COLUMNS)
        return td_fail(err, TD_LIMIT, "--columns is over the limit of %d", TD_MAX_COLUMNS);
    TD_RESERVE(table->picked, table->picked_capacity, table->picked_count + 1);
    table->picked[table->picked_count++] = column;
    return TD_OK;
}

/* pandas and R write row labels first, under no name; pandas makes one up when it reads them. */
static bool has_row_labels(const td_table *table, const survey *found)
{
    static const char made_up[] = "Unnamed: 0";
    const td_csv_cell *name = td_row_cell(&table->header, 0);
    return table->header_is_row && table->width > 1 && found->has_values[0] &&
           (name->length == 0 || td_csv_cell_equals(name, made_up, sizeof made_up - 1, false));
}

/* Leaves out row numbers, and the margins that a spreadsheet saves. */
static td_status pick_all(td_table *table, const survey *found, td_error *err)
{
    bool labels = has_row_labels(table, found);
    if (labels && !found->numbered)
        return td_fail(err, TD_INVALID,
                       "line %zu, column 1: this column has no name, so it could be data or row "
                       "labels; give --columns 1- to keep it, or --columns 2-",
                       table->header.start.line);
    for (size_t i = labels; i < table->width; i++) {
        bool empty = !found->has_values[i] && td_row_cell(&table->header, i)->length == 0;
        bool margin = table->header_is_row || (table->picked_count == 0 && table->rows > 1);
        if (!empty || !margin || i + 1 == table->width)
            TD_TRY(pick(table, i, err));
    }
    return TD_OK;
}

static td_status unknown_name(const td_table *table, const td_csv_cell *wanted, td_error *err)
{
    enum {
        LISTED = 12
    };
    td_excerpt typed = td_csv_cell_excerpt(wanted);
    if (table->header.count == 0)
        return td_fail(err, TD_INVALID,
                       "there is no column '%s', for there is no header; give --header, or "
                       "numbers from 1 to %zu",
                       typed.text, table->width);
    td_suggestion suggestion = {.typed = typed.text};
    td_excerpt best;
    char names[LISTED * (sizeof typed.text + 2)] = "";
    char *end = names;
    for (size_t i = 0; i < table->header.used; i++) {
        td_excerpt name = td_csv_cell_excerpt(&table->header.cells[i]);
        td_suggestion_offer(&suggestion, name.text);
        if (suggestion.best == name.text) {
            best = name;
            suggestion.best = best.text;
        }
        if (i < LISTED)
            end = stpcpy(stpcpy(end, i > 0 ? ", " : ""), name.text);
    }
    return td_fail(err, TD_INVALID, "there is no column '%s' among %s%s%s", typed.text, names,
                   table->header.used > LISTED ? ", ..." : "", td_suggestion_hint(&suggestion));
}

static td_status pick_name(td_table *table, const td_csv_cell *wanted, td_error *err)
{
    for (int any_case = 0; any_case <= 1; any_case++) {
        size_t found = SIZE_MAX;
        for (size_t i = 0; i < table->header.used; i++) {
            if (!td_csv_cell_equals(&table->header.cells[i], wanted->text, wanted->length,
                                    any_case))
                continue;
            if (found != SIZE_MAX)
                return td_fail(err, TD_INVALID,
                               "columns %zu and %zu are both named '%s'; give --columns a number",
                               found + 1, i + 1, td_csv_cell_excerpt(wanted).text);
            found = i;
        }
        if (found != SIZE_MAX)
            return pick(table, found, err);
    }
    return unknown_name(table, wanted, err);
}

/* Reads "3", "5-8" or "10-". */
static bool read_range(const td_csv_cell *item, size_t width, size_t *first, size_t *last)
{
    if (item->quoted || item->text[0] < '0' || item->text[0] > '9')
        return false;
    char *end;
    *first = *last = strtoul(item->text, &end, 10);
    if (end[0] == '-' && end[1] >= '0' && end[1] <= '9') {
        *last = strtoul(end + 1, &end, 10);
    } else if (end[0] == '-') {
        *last = width;
        end++;
    }
    return end == item->text + item->length;
}

static td_status pick_item(td_table *table, const td_csv_cell *item, td_error *err)
{
    size_t first;
    size_t last;
    if (item->length == 0)
        return td_fail(err, TD_INVALID, "--columns has an empty item");
    if (!read_range(item, table->width, &first, &last))
        return pick_name(table, item, err);
    if (first >= 1 && first <= last && last <= table->width) {
        for (size_t i = first; i <= last; i++)
            TD_TRY(pick(table, i - 1, err));
        return TD_OK;
    }
    if (pick_name(table, item, err) == TD_OK) /* a year, say */
        return TD_OK;
    return td_fail(err, TD_INVALID, "there is no column %s: they go from 1 to %zu",
                   td_csv_cell_excerpt(item).text, table->width);
}

static td_status pick_listed(td_table *table, td_error *err)
{
    td_cursor cursor = {table->options->columns, .delimiter = ','};
    do {
        TD_TRY(td_row_split(&cursor, &table->row, err));
        for (size_t i = 0; i < TD_MAX(table->row.count, 1); i++)
            TD_TRY(pick_item(table, td_row_cell(&table->row, i), err));
    } while (*cursor.at);
    return TD_OK;
}

td_status td_table_pick_columns(td_table *table, td_error *err)
{
    survey found = {.numbered = true};
    td_status status = survey_rows(table, &found, err);
    if (status == TD_OK)
        status = table->options->columns ? pick_listed(table, err) : pick_all(table, &found, err);
    free(found.has_values);
    return status;
}
