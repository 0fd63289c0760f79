/* The steps of reading a table, in their order. Each fills in part of a td_table, or fails with the
 * line, the column and the flag that would settle the matter. */
#pragma once

#include "client/formats/csv/rows.h"
#include "client/formats/reader.h"

typedef struct td_table {
    const td_read_options *options;
    td_notation notation; /* `decimal` is NUL while it is unknown */

    td_row_choice empty_rows;

    td_cursor body;     /* below any title and header; at first, the top of the file */
    td_row header;      /* with no cells if there is none */
    bool header_is_row; /* and not a comment */

    size_t rows, width;
    size_t *picked; /* columns, from 0 */
    size_t picked_count, picked_capacity;

    bool has_empty_cells; /* among those read so far */

    td_row row; /* for any step to use */
} td_table;

/* Sets `body.delimiter` by which one gives the most numbers. */
td_status td_table_find_delimiter(td_table *table, td_error *err);

/* Moves `body` past any title and header. */
td_status td_table_find_header(td_table *table, td_error *err);

/* Counts the rows and the columns, and picks among the latter. */
td_status td_table_pick_columns(td_table *table, td_error *err);

/* Sets `notation.decimal` by what the picked cells show. */
td_status td_table_find_decimal(td_table *table, td_error *err);

/* Where lines that are left out stand among the rows of data. */
typedef enum td_csv_place {
    TD_PLACE_TOP, /* with no header above them */
    TD_PLACE_MIDDLE,
    TD_PLACE_BOTTOM,
} td_csv_place;

/* Fails if a comment or an empty row could be data, from `cursor` up to `stop`. */
td_status td_table_check_omitted(const td_table *table, td_cursor cursor, const char *stop,
                                 td_csv_place place, td_error *err);

/* Puts "line 3, column 2 (height)" before the message in `err`, and returns its status. */
td_status td_table_locate(const td_table *table, size_t line, size_t column, td_error *err);
