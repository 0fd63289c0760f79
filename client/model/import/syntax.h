/* Parses the part of Python in which three things are written: the rows of aten.def, an export's
 * guards, and sympy's sizes. An operator becomes a call of its instruction: `a + b` is `$add(a,
 * b)`, and a method call `a.size()` is `.size(a)`. */
#pragma once

#include "client/model/import/importer.h"

typedef enum td_syntax_kind {
    TD_SYNTAX_CONSTANT,
    TD_SYNTAX_NAME,     /* also `*` and `...` among arguments */
    TD_SYNTAX_CALL,     /* name(items) */
    TD_SYNTAX_LIST,     /* [items] or (items) */
    TD_SYNTAX_IF,       /* the items are the value, the condition and the other value */
    TD_SYNTAX_AND,      /* of two items */
    TD_SYNTAX_OR,       /* the same */
    TD_SYNTAX_INDEX,    /* first[second], first.second or first[second:third] */
    TD_SYNTAX_ASSIGN,   /* names = last */
    TD_SYNTAX_SEQUENCE, /* items with semicolons between them, whose value is the last one's */
} td_syntax_kind;

typedef struct td_syntax {
    td_syntax_kind kind;
    const char *name;
    const char *key; /* of an argument that is given as `key=value` */
    td_term constant;
    struct td_syntax *first, *last, *next;
    size_t count, depth;
} td_syntax;

/* NULL if the text is malformed, or nested too deeply for a recursive walk. Each text is parsed
 * once, and must last as long as the importer. */
const td_syntax *td_syntax_parse(td_importer *im, const char *text);

/* Reads "a, b=1" as the items of a list. */
const td_syntax *td_syntax_parse_arguments(td_importer *im, const char *text);

bool td_syntax_mentions(const td_syntax *syntax, const char *name);
