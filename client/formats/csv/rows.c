#include "client/formats/csv/rows.h"

#include <string.h>

#include "common/memory.h"

void td_row_clear(td_row *row)
{
    free(row->cells);
    *row = (td_row){0};
}

void td_cursor_pass_line(td_cursor *cursor)
{
    cursor->at = strchrnul(cursor->at, '\n');
    cursor->at += *cursor->at == '\n';
    cursor->line++;
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t';
}

static bool ends_line(char c)
{
    return c == '\n' || c == '\0';
}

static bool ends_cell(char c, char delimiter)
{
    return c == delimiter || ends_line(c) || (delimiter == TD_ANY_SPACE && c == '\t');
}

static const char *pass_spaces(const char *at, char delimiter)
{
    while (is_space(*at) && (*at != delimiter || delimiter == TD_ANY_SPACE))
        at++;
    return at;
}

/* How many bytes of space a cell starts or ends with. Pasted text has invisible kinds. */
static size_t padding(const td_csv_cell *cell, bool at_end)
{
    static const char *const unusual[] = {"\u00a0", "\u200b", "\u202f", "\u3000"};
    if (cell->length == 0)
        return 0;
    unsigned char edge = (unsigned char)cell->text[at_end ? cell->length - 1 : 0];
    if (edge < 0x80)
        return edge <= ' ';
    for (size_t i = 0; i < TD_COUNT(unusual); i++) {
        size_t length = strlen(unusual[i]);
        if (length <= cell->length &&
            memcmp(cell->text + (at_end ? cell->length - length : 0), unusual[i], length) == 0)
            return length;
    }
    return 0;
}

static bool is_visible_ascii(char c)
{
    return c > ' ' && c <= '~';
}

static void trim(td_csv_cell *cell)
{
    if (cell->length > 0 && is_visible_ascii(cell->text[0]) &&
        is_visible_ascii(cell->text[cell->length - 1]))
        return;
    for (size_t length; (length = padding(cell, false)) > 0; cell->length -= length)
        cell->text += length;
    for (size_t length; (length = padding(cell, true)) > 0;)
        cell->length -= length;
}

/* A quote counts only if its partner ends a cell, so that a stray one cannot swallow rows. */
static bool read_quoted(td_cursor *cursor, td_csv_cell *cell)
{
    const char *close = strchr(cursor->at + 1, '"');
    while (close && close[1] == '"')
        close = strchr(close + 2, '"');
    if (!close)
        return false;
    const char *after = close + 1;
    if (cursor->delimiter != TD_ANY_SPACE)
        after = pass_spaces(after, cursor->delimiter);
    if (!ends_cell(*after, cursor->delimiter))
        return false;
    *cell = (td_csv_cell){cursor->at + 1, (size_t)(close - cursor->at - 1), cursor->line, true};
    for (; cursor->at < after; cursor->at++)
        cursor->line += *cursor->at == '\n';
    return true;
}

static td_csv_cell read_cell(td_cursor *cursor)
{
    cursor->at = pass_spaces(cursor->at, cursor->delimiter);
    td_csv_cell cell = {cursor->at, .line = cursor->line};
    if (*cursor->at != '"' || !read_quoted(cursor, &cell)) {
        const char *end = cursor->at;
        while (!ends_cell(*end, cursor->delimiter))
            end++;
        cell.length = (size_t)(end - cursor->at);
        cursor->at = end;
    }
    trim(&cell);
    return cell;
}

/* Passes the delimiter after a cell, unless the row has ended. */
static bool pass_delimiter(td_cursor *cursor)
{
    if (cursor->delimiter == TD_ANY_SPACE) {
        const char *at = cursor->at = pass_spaces(cursor->at, TD_ANY_SPACE);
        return !ends_line(*at) &&
               (at[0] != '#' || at[1] != ' ' || cursor->hash_rows == TD_ROWS_KEEP);
    }
    if (ends_line(*cursor->at))
        return false;
    cursor->at++;
    return true;
}

td_status td_row_split(td_cursor *cursor, td_row *row, td_error *err)
{
    row->start = *cursor;
    row->count = row->used = 0;
    if (*cursor->at == '\0')
        return TD_OK;
    do {
        if (row->count == TD_MAX_COLUMNS)
            return td_fail(err, TD_LIMIT, "line %zu is over the limit of %d columns", cursor->line,
                           TD_MAX_COLUMNS);
        if (row->count == row->capacity)
            TD_RESERVE(row->cells, row->capacity, row->count + 1);
        td_csv_cell cell = read_cell(cursor);
        row->cells[row->count++] = cell;
        if (cell.length > 0)
            row->used = row->count;
    } while (pass_delimiter(cursor));
    td_cursor_pass_line(cursor);
    return TD_OK;
}

/* Rows start with '#' too: "#N/A,1", "#12,0.5", "#ff0000,3", or the header "#,name". */
bool td_cursor_at_comment(const td_cursor *start)
{
    char delimiter = start->delimiter;
    const char *at = pass_spaces(start->at, delimiter);
    if (*at != '#' || start->hash_rows == TD_ROWS_KEEP)
        return false;
    if (start->hash_rows == TD_ROWS_SKIP || ends_line(at[1]) ||
        pass_spaces(at + 1, delimiter) > at + 1)
        return true;
    td_cursor cursor = {at, .delimiter = delimiter};
    td_csv_cell first = read_cell(&cursor);
    if (first.length == 1 || td_csv_cell_kind_of(&first) != TD_CELL_WORD)
        return false;
    while (delimiter != TD_ANY_SPACE && pass_delimiter(&cursor)) {
        td_csv_cell cell = read_cell(&cursor);
        if (td_csv_cell_kind_of(&cell) == TD_CELL_NUMBER)
            return false;
    }
    return true;
}

td_status td_row_next(td_cursor *cursor, td_row *row, td_error *err)
{
    row->after_gap = false;
    row->comment.at = NULL;
    for (;;) {
        if (td_cursor_at_comment(cursor)) {
            row->comment =
                (td_cursor){strchr(cursor->at, '#') + 1, cursor->line, cursor->delimiter};
            td_cursor_pass_line(cursor);
            continue;
        }
        TD_TRY(td_row_split(cursor, row, err));
        /* A lone "" is how pandas writes a missing value in a table of one column. */
        if (row->count == 0 || row->used > 0 || (row->count == 1 && row->cells[0].quoted))
            return TD_OK;
        if (cursor->empty_row_cells > 0 && row->count >= cursor->empty_row_cells)
            return TD_OK;
        row->after_gap = true;
    }
}
