/* The state of one import, and the making of instructions.
 *
 * Errors stick, so callers seldom check: after one, functions go on giving harmless terms. A
 * failure ends the import. A refusal concerns only the node at hand, which is listed as unsupported
 * before the import goes on to find the others. */
#pragma once

#include "client/model/import.h"

typedef enum td_term_kind {
    TD_TERM_NONE,
    TD_TERM_BOOL,
    TD_TERM_INT,
    TD_TERM_REAL,
    TD_TERM_TEXT,
    TD_TERM_VALUE, /* of the program, so known only when it runs */
    TD_TERM_SEED,
    TD_TERM_LIST,
    TD_TERM_MAP,
} td_term_kind;

/* What an operand is made from. */
typedef struct td_import_term {
    td_term_kind kind;
    const char *key; /* as a keyword operand, or in a map */
    union {
        int64_t integer; /* also of a bool */
        double real;
        const char *text;
        uint32_t value; /* also of a seed */
        struct td_import_term *items;
    };
    size_t count;
    struct td_variable *variable; /* from which it was read, if any */
} td_term;

#define TD_NO_TERM ((td_term){0})
#define TD_BOOL_TERM(x) ((td_term){.kind = TD_TERM_BOOL, .integer = (x)})
#define TD_INT_TERM(x) ((td_term){.kind = TD_TERM_INT, .integer = (int64_t)(x)})
#define TD_REAL_TERM(x) ((td_term){.kind = TD_TERM_REAL, .real = (x)})
#define TD_TEXT_TERM(x) ((td_term){.kind = TD_TERM_TEXT, .text = (x)})
#define TD_VALUE_TERM(x) ((td_term){.kind = TD_TERM_VALUE, .value = (x)})

/* An array of terms and its length, as two arguments. */
#define TD_TERMS(...) (td_term[]){__VA_ARGS__}, sizeof((td_term[]){__VA_ARGS__}) / sizeof(td_term)

/* Pointers by name. Zeroed, it is empty. */
typedef struct td_name_table {
    void *root;
} td_name_table;

/* What the instructions that are being made get. */
typedef struct td_import_region {
    uint32_t module, condition;
    bool no_grad;
    bool cpu_autocast, cuda_autocast;
} td_import_region;

typedef struct td_importer {
    td_model *model;
    td_pool pool; /* for whatever the program does not keep */
    td_error *err;
    td_status status;
    const char *refusal;
    td_name_table rows, expressions, parameters, modules, refusals;
    td_unsupported *unsupported;

    /* The rest is for the graph at hand. */
    td_model_graph *graph;
    Td__Stage *stage;
    td_import_region region;
    td_name_table symbols;
    struct td_size_symbol *numbered[63]; /* the symbols that have a bit of their own */
    size_t numbered_count;
    bool *has_gradient; /* by value: whether it may require one */
    size_t gradient_capacity;
    size_t steps;
    uint32_t seeds;
} td_importer;

void td_import_fail(td_importer *im, td_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));
void td_import_refuse(td_importer *im, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));

static inline bool td_import_stopped(const td_importer *im)
{
    return im->status != TD_OK || im->refusal;
}

/* Counts work against the limit that bounds an import's time and memory. False after a failure. */
bool td_import_spend(td_importer *im, size_t steps);

/* A text in the importer's pool, cut to a few hundred bytes. */
const char *td_import_text(td_importer *im, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull));

/* The place for a name's pointer, which is NULL at first. The table borrows the name. */
void **td_name_slot(td_importer *im, td_name_table *table, const char *name);
void *td_name_find(const td_name_table *table, const char *name);
void td_name_table_clear(td_name_table *table);

/* Whether `word` is among `words`, which single spaces separate. */
bool td_word_is_among(const char *word, const char *words);

/* A list of that many nulls. It is empty after a failure. */
td_term td_term_list(td_importer *im, size_t count);

td_term td_import_new_value(td_importer *im);

/* What is known of a term that is a tensor, else NULL. It lasts until the next new value. */
const td_model_value *td_term_shape(const td_importer *im, td_term term);

/* Records what the export says of a value, unless something is known of it already. */
void td_term_describe(td_importer *im, td_term term, td_model_value shape);

static inline bool td_term_has_gradient(const td_importer *im, td_term term)
{
    return term.kind == TD_TERM_VALUE && im->has_gradient[term.value];
}

/* Appends terms, each followed by its items, to a repeated field of operands. */
void td_import_operands(td_importer *im, const td_term *terms, size_t count, Td__Operand ***field,
                        size_t *field_count);

/* Appends an instruction. Gives its one result, or a list of any other number. */
td_term td_emit(td_importer *im, const char *op, const td_term *operands, size_t count,
                size_t results);

/* Appends a `$require`, unless the first term is constantly true. */
void td_emit_require(td_importer *im, const td_term *operands, size_t count);

/* The tensor in that dtype. */
td_term td_emit_cast(td_importer *im, td_term tensor, td_dtype dtype);
