/* Splits decoded text into rows of cells. */
#pragma once

#include "client/formats/csv/cell.h"

enum {
    TD_NO_DELIMITER = '\n', /* each line is one cell */
    TD_ANY_SPACE = ' ',     /* runs of spaces and tabs */
    TD_MAX_COLUMNS = 10000000,
    TD_SAMPLE_ROWS = 200, /* how many are looked at to find the delimiter and the header */
};

/* What the user has said about rows of some kind. */
typedef enum td_row_choice {
    TD_ROWS_DETECT,
    TD_ROWS_KEEP,
    TD_ROWS_SKIP,
} td_row_choice;

/* A place in the text. Copy it to come back later. */
typedef struct td_cursor {
    const char *at;
    size_t line;
    char delimiter;
    td_row_choice hash_rows; /* those that start with '#' */
    size_t empty_row_cells;  /* an empty row of at least so many cells is data; 0 if none is */
} td_cursor;

/* Zero it to begin with, and use it for one row after another. */
typedef struct td_row {
    td_csv_cell *cells;
    size_t count; /* 0 at the end of the text */
    size_t used;  /* up to the last that is not blank */
    size_t capacity;
    td_cursor start;
    bool after_gap;    /* an empty row came just before it */
    td_cursor comment; /* the text of the last comment just before it; `at` is NULL if none */
} td_row;

void td_row_clear(td_row *row);

/* Reads the row at the cursor, whatever it is. Fails only past TD_MAX_COLUMNS. */
td_status td_row_split(td_cursor *cursor, td_row *row, td_error *err);

bool td_cursor_at_comment(const td_cursor *start);

/* Reads the next row, past comments and the empty rows that are not data. */
td_status td_row_next(td_cursor *cursor, td_row *row, td_error *err);

void td_cursor_pass_line(td_cursor *cursor);

/* The cell in a column, which is blank if the row is too short. */
static inline const td_csv_cell *td_row_cell(const td_row *row, size_t column)
{
    static const td_csv_cell blank = {""};
    return column < row->count ? &row->cells[column] : &blank;
}
