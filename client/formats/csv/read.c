/* CSV and its kin. One column gives a vector, and several give a matrix. */
#include <math.h>
#include <string.h>

#include "client/formats/csv/table.h"
#include "client/formats/source.h"
#include "client/formats/values.h"
#include "common/memory.h"

static void clear_table(td_table *table)
{
    td_row_clear(&table->header);
    td_row_clear(&table->row);
    free(table->picked);
}

static bool can_delimit(char c)
{
    return c == '\t' || (c >= ' ' && c <= '~' && !strchr("\"#+-.0123456789eE", c));
}

static td_status apply_delimiter(td_table *table, const char *flag, td_error *err)
{
    if (strcmp(flag, "tab") == 0 || strcmp(flag, "\\t") == 0)
        table->body.delimiter = '\t';
    else if (strcmp(flag, "space") == 0)
        table->body.delimiter = TD_ANY_SPACE;
    else if (can_delimit(flag[0]) && flag[1] == '\0')
        table->body.delimiter = flag[0];
    else
        return td_fail(err, TD_INVALID,
                       "--delimiter is 'tab', 'space' or one character that is no part of a "
                       "number, not '%s'",
                       td_excerpt_of_name(flag).text);
    return TD_OK;
}

static td_status read_count(const char *flag, const char *text, int64_t *count, td_error *err)
{
    td_number number = td_number_of_integer(0);
    if (text &&
        (!td_number_parse(text, strlen(text), &number) || !number.exact || number.integer < 0))
        return td_fail(err, TD_INVALID, "%s is a count, not '%s'", flag,
                       td_excerpt_of_name(text).text);
    *count = number.integer;
    return TD_OK;
}

static void cut_footer(char *text, int64_t lines)
{
    char *end = text + strlen(text);
    for (; lines > 0 && end > text; lines--) {
        while (end > text && strchr("\n\t ,;|", end[-1]))
            end--;
        while (end > text && end[-1] != '\n')
            end--;
    }
    *end = '\0';
}

static td_status skip_lines(td_table *table, char *text, td_error *err)
{
    int64_t top;
    int64_t bottom;
    TD_TRY(read_count("--skip-lines", table->options->skip_lines, &top, err));
    TD_TRY(read_count("--skip-footer", table->options->skip_footer, &bottom, err));
    while (*table->body.at && table->body.line <= (uint64_t)top)
        td_cursor_pass_line(&table->body);
    cut_footer(text + (table->body.at - text), bottom);
    return TD_OK;
}

/* Excel takes its delimiter from a first line such as "sep=;". */
static void read_excel_hint(td_cursor *cursor)
{
    const char *at = cursor->at + (*cursor->at == '"');
    if ((strncmp(at, "sep=", 4) != 0 && strncmp(at, "SEP=", 4) != 0) || !can_delimit(at[4]))
        return;
    cursor->delimiter = at[4];
    td_cursor_pass_line(cursor);
}

static td_status read_choice(const char *flag, const char *text, td_row_choice *choice,
                             td_error *err)
{
    if (text && strcmp(text, "keep") != 0 && strcmp(text, "skip") != 0)
        return td_fail(err, TD_INVALID, "%s is 'keep' or 'skip', not '%s'", flag,
                       td_excerpt_of_name(text).text);
    if (text)
        *choice = text[0] == 'k' ? TD_ROWS_KEEP : TD_ROWS_SKIP;
    return TD_OK;
}

/* Among several columns, a line with no delimiter is still a gap. */
static td_status keep_empty_rows(td_table *table, td_error *err)
{
    td_cursor cursor = table->body;
    TD_TRY(td_row_next(&cursor, &table->row, err));
    table->body.empty_row_cells = table->row.count > 1 ? 2 : 1;
    return TD_OK;
}

static td_status apply_options(td_table *table, td_error *err)
{
    const td_read_options *options = table->options;
    TD_TRY(read_choice("--empty-rows", options->empty_rows, &table->empty_rows, err));
    TD_TRY(read_choice("--hash-rows", options->hash_rows, &table->body.hash_rows, err));
    if (options->delimiter)
        TD_TRY(apply_delimiter(table, options->delimiter, err));
    if (!options->decimal)
        return TD_OK;
    if (strcmp(options->decimal, ".") != 0 && strcmp(options->decimal, ",") != 0)
        return td_fail(err, TD_INVALID, "--decimal is '.' or ',', not '%s'",
                       td_excerpt_of_name(options->decimal).text);
    table->notation.decimal = options->decimal[0];
    return TD_OK;
}

static td_status not_a_number(const td_table *table, const td_csv_cell *cell, bool first_row,
                              td_error *err)
{
    td_excerpt text = td_csv_cell_excerpt(cell);
    td_notation other = {table->notation.decimal == '.' ? ',' : '.', table->notation.plain_space};
    td_number number;
    if (td_csv_cell_parse(cell, other, &number))
        return td_fail(err, TD_INVALID, "'%s' is a number only with --decimal %c", text.text,
                       other.decimal);
    const char *remedy = table->picked_count > 1 ? "correct it, or pick columns with --columns"
                                                 : "correct it, or write NA";
    if (!first_row)
        return td_fail(err, TD_INVALID, "'%s' is not a number; %s", text.text, remedy);
    return td_fail(err, TD_INVALID,
                   "'%s' is not a number; %s; if the row is not data, give %s--skip-lines %zu",
                   text.text, remedy, table->header_is_row ? "" : "--header or ", cell->line);
}

static td_status add_cell(const td_table *table, const td_csv_cell *cell, td_values *values,
                          td_error *err)
{
    td_number number;
    if (td_csv_cell_parse(cell, table->notation, &number))
        return td_values_add(values, number, cell->text, cell->length, err);
    if (!td_csv_cell_is_missing(cell))
        return not_a_number(table, cell, values->count < table->picked_count, err);
    if (values->dtype != TD_NO_DTYPE && !td_dtype_is_floating(values->dtype))
        return td_fail(err, TD_INVALID,
                       "the value is missing, and %s has no NaN; give a floating "
                       "--dtype",
                       td_dtype_name(values->dtype));
    return td_values_add(values, td_number_of_real(NAN), cell->text, cell->length, err);
}

/* With its label in a column that was not picked, a row of totals would pass for data. */
static td_status check_last_row(const td_table *table, td_error *err)
{
    static const char *const labels[] = {
        "total",
        "totals",
        "grand total",
        "sum",
        "average",
        "mean",
        /* As spreadsheets and people write them in the larger languages of Europe. */
        "summe",
        "gesamt",
        "gesamtergebnis",
        "mittelwert",
        "durchschnitt",
        "somme",
        "moyenne",
        "total g\u00e9n\u00e9ral",
        "total general",
        "suma",
        "promedio",
        "totale",
        "somma",
        "totaal",
        "soma",
        "razem",
    };
    const td_row *row = &table->row;
    if (table->options->skip_footer || table->rows == 1)
        return TD_OK;
    for (size_t column = 0; column < row->used; column++) {
        td_csv_cell cell = row->cells[column];
        cell.length -= cell.length > 0 && cell.text[cell.length - 1] == ':';
        for (size_t i = 0; i < TD_COUNT(labels); i++) {
            if (!td_csv_cell_equals(&cell, labels[i], strlen(labels[i]), true))
                continue;
            td_error_set(err, TD_INVALID,
                         "'%s' may mark a summary; give --skip-footer 1 to leave the row out, or "
                         "--skip-footer 0 to keep it",
                         td_csv_cell_excerpt(&cell).text);
            return td_table_locate(table, cell.line, column, err);
        }
        if (td_csv_cell_kind_of(&cell) == TD_CELL_WORD)
            break;
    }
    return TD_OK;
}

static td_status read_values(td_table *table, td_values *values, td_array *array, td_error *err)
{
    td_cursor cursor = table->body;
    size_t rounded_line = 0, rounded_column = 0;
    for (size_t i = 0; i < table->rows; i++) {
        td_cursor before = cursor;
        td_csv_place place = i > 0 || table->header_is_row ? TD_PLACE_MIDDLE : TD_PLACE_TOP;
        TD_TRY(td_row_next(&cursor, &table->row, err));
        TD_TRY(td_table_check_omitted(table, before, table->row.start.at, place, err));
        if (i + 1 == table->rows)
            TD_TRY(check_last_row(table, err));
        for (size_t k = 0; k < table->picked_count; k++) {
            const td_csv_cell *cell = &table->row.cells[table->picked[k]];
            if (add_cell(table, cell, values, err) != TD_OK)
                return td_table_locate(table, cell->line, table->picked[k], err);
            table->has_empty_cells |= cell->length == 0;
            if (values->rounded.text == cell->text) {
                rounded_line = cell->line;
                rounded_column = table->picked[k];
            }
        }
    }
    TD_TRY(td_table_check_omitted(table, cursor, strchr(cursor.at, '\0'), TD_PLACE_BOTTOM, err));
    td_status status = td_values_finish(values, array, err);
    return values->rounded.text ? td_table_locate(table, rounded_line, rounded_column, err)
                                : status;
}

static td_status open_csv(td_source *source, const td_read_options *options, td_error *err)
{
    TD_CLEANUP(clear_table) td_table table = {options, .body = {source->text, .line = 1}};
    read_excel_hint(&table.body);
    TD_TRY(skip_lines(&table, source->text, err));
    TD_TRY(apply_options(&table, err));
    if (!table.body.delimiter)
        TD_TRY(td_table_find_delimiter(&table, err));
    TD_TRY(td_table_find_header(&table, err));
    if (table.empty_rows == TD_ROWS_KEEP)
        TD_TRY(keep_empty_rows(&table, err));
    TD_TRY(td_table_pick_columns(&table, err));
    /* Alone on a line, "1 234" may well be two numbers. */
    table.notation.plain_space = table.width > 1 || options->decimal || options->delimiter;
    if (!table.notation.decimal)
        TD_TRY(td_table_find_decimal(&table, err));

    TD_CLEANUP(td_values_clear) td_values values = {source->dtype, source->float_dtype, true};
    td_array array = {{.rank = table.picked_count > 1 ? 2 : 1,
                       .shape = {(int64_t)table.rows, (int64_t)table.picked_count}}};
    TD_TRY(read_values(&table, &values, &array, err));
    td_source_take_array(source, &array);
    return TD_OK;
}

const td_decoder td_csv_decoder = {.open = open_csv};
