/* What one cell of a table says. */
#pragma once

#include "client/formats/number.h"
#include "common/excerpt.h"

/* A piece of the file's text, without its quotes and the space around it. */
typedef struct td_csv_cell {
    const char *text;
    size_t length;
    size_t line;
    bool quoted;
} td_csv_cell;

typedef enum td_csv_cell_kind {
    TD_CELL_BLANK,
    TD_CELL_NUMBER,   /* with either decimal mark */
    TD_CELL_KEYWORD,  /* NA, true, inf: a value, but one that could name a column too */
    TD_CELL_DOUBTFUL, /* 12 kg, $5, #DIV/0!: no value, but not much of a name */
    TD_CELL_WORD,
    TD_CELL_KINDS,
} td_csv_cell_kind;

td_csv_cell_kind td_csv_cell_kind_of(const td_csv_cell *cell);

/* `any_case` applies to the letters of ASCII. */
bool td_csv_cell_equals(const td_csv_cell *cell, const char *text, size_t length, bool any_case);

/* Whether it is blank, or NA or the like. */
bool td_csv_cell_is_missing(const td_csv_cell *cell);

typedef struct td_notation {
    char decimal;     /* '.' or ','; the other may group thousands */
    bool plain_space; /* groups thousands too, as no-break spaces and apostrophes always do */
} td_notation;

bool td_csv_cell_parse(const td_csv_cell *cell, td_notation notation, td_number *number);

static inline td_excerpt td_csv_cell_excerpt(const td_csv_cell *cell)
{
    return td_excerpt_of(cell->text, cell->length);
}
