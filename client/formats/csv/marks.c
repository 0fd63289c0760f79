/* Finds a table's decimal mark. "1,5" and "1.234,5" show it, but "1,234" and "1.234" do not. */
#include <string.h>

#include "client/formats/csv/table.h"

enum {
    POINT,
    COMMA,
};

static const char marks[] = {[POINT] = '.', [COMMA] = ','};

typedef struct witness {
    td_csv_cell cell; /* with no text, if there is none */
    size_t column;
} witness;

typedef struct evidence {
    witness sure[2];   /* the first cell that is a number only with that decimal mark */
    witness unsure[2]; /* the first with that mark, which could group thousands as well */
    bool grouped;      /* some cell surely groups them with the other mark */
    bool has_commas;   /* or may have */
} evidence;

static bool contains(const td_csv_cell *cell, int mark)
{
    return memchr(cell->text, marks[mark], cell->length) != NULL;
}

static void examine(const td_table *table, const td_csv_cell *cell, size_t column, evidence *found)
{
    if (!contains(cell, POINT) && !contains(cell, COMMA))
        return;
    td_number number;
    bool spaces = table->notation.plain_space;
    bool point = td_csv_cell_parse(cell, (td_notation){'.', spaces}, &number);
    bool comma = td_csv_cell_parse(cell, (td_notation){',', spaces}, &number);
    if (!point && !comma)
        return;
    witness *first = &found->unsure[contains(cell, COMMA) ? COMMA : POINT];
    if (point != comma) {
        first = &found->sure[comma ? COMMA : POINT];
        found->grouped |= contains(cell, comma ? POINT : COMMA);
    }
    if (!first->cell.text)
        *first = (witness){*cell, column};
}

static td_status gather(td_table *table, evidence *found, td_error *err)
{
    td_cursor cursor = table->body;
    for (size_t i = 0; i < table->rows && (found->has_commas || !found->sure[POINT].cell.text);
         i++) {
        TD_TRY(td_row_next(&cursor, &table->row, err));
        for (size_t k = 0; k < table->picked_count; k++)
            examine(table, &table->row.cells[table->picked[k]], table->picked[k], found);
    }
    return TD_OK;
}

static td_status conflict(const td_table *table, const evidence *found, td_error *err)
{
    int later = found->sure[COMMA].cell.text > found->sure[POINT].cell.text ? COMMA : POINT;
    const witness *blamed = &found->sure[later];
    const td_csv_cell *other = &found->sure[!later].cell;
    td_error_set(err, TD_INVALID,
                 "'%s' has another decimal mark than '%s' on line %zu; correct one, or leave its "
                 "column out with --columns",
                 td_csv_cell_excerpt(&blamed->cell).text, td_csv_cell_excerpt(other).text,
                 other->line);
    return td_table_locate(table, blamed->cell.line, blamed->column, err);
}

/* Where commas are decimal marks, spreadsheets save with semicolons or tabs. Programs write tabs
 * too, but would not put "4" and "2.000" in one column. */
static td_status doubt_points(td_table *table, size_t column, bool *doubtful, td_error *err)
{
    td_cursor cursor = table->body;
    *doubtful = cursor.delimiter == ';';
    for (size_t i = 0; cursor.delimiter == '\t' && i < table->rows && !*doubtful; i++) {
        TD_TRY(td_row_next(&cursor, &table->row, err));
        const td_csv_cell *cell = &table->row.cells[column];
        *doubtful = !contains(cell, POINT) && td_csv_cell_kind_of(cell) == TD_CELL_NUMBER;
    }
    return TD_OK;
}

static td_status ambiguous(const td_table *table, const witness *doubt, td_error *err)
{
    td_error_set(err, TD_INVALID,
                 "'%s' could have decimals or thousands; give --decimal . or --decimal ,",
                 td_csv_cell_excerpt(&doubt->cell).text);
    return td_table_locate(table, doubt->cell.line, doubt->column, err);
}

td_status td_table_find_decimal(td_table *table, td_error *err)
{
    char delimiter = table->body.delimiter;
    evidence found = {.has_commas = strchr(table->body.at, delimiter == ',' ? '"' : ',') != NULL};
    if (found.has_commas || delimiter == ';' || delimiter == '\t')
        TD_TRY(gather(table, &found, err));
    if (found.sure[POINT].cell.text && found.sure[COMMA].cell.text)
        return conflict(table, &found, err);
    int mark = found.sure[COMMA].cell.text ? COMMA : POINT;
    table->notation.decimal = marks[mark];

    /* A mistyped mark must not multiply a value by 1000. */
    if (found.unsure[!mark].cell.text && !found.grouped)
        return ambiguous(table, &found.unsure[!mark], err);
    bool doubtful = false;
    if (found.unsure[mark].cell.text && !found.sure[mark].cell.text)
        TD_TRY(doubt_points(table, found.unsure[mark].column, &doubtful, err));
    return doubtful ? ambiguous(table, &found.unsure[mark], err) : TD_OK;
}
