#include "client/model/import/syntax.h"

#include <math.h>
#include <string.h>

#include "client/model/import/numbers.h"
#include "common/memory.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_$"

enum {
    MAX_DEPTH = 200,
    NOT_LEVEL = 3,
    COMPARISON_LEVEL = 4,
    SIGN_LEVEL = 11,
};

typedef struct python_parser {
    td_importer *im;
    const char *at;
    size_t depth;
    bool failed;
} python_parser;

/* A longer spelling comes before its prefix. A higher level binds more tightly. */
static const struct python_operator {
    const char *spelling, *op;
    int level;
} operators[] = {
    {"or", NULL, 1},   {"and", NULL, 2},  {"<<", "$lshift", 8},    {">>", "$rshift", 8},
    {"==", "$eq", 4},  {"!=", "$ne", 4},  {"<=", "$le", 4},        {">=", "$ge", 4},
    {"<", "$lt", 4},   {">", "$gt", 4},   {"|", "$or", 5},         {"^", "$xor", 6},
    {"&", "$and", 7},  {"+", "$add", 9},  {"-", "$sub", 9},        {"**", "$pow", 12},
    {"*", "$mul", 10}, {"%", "$mod", 10}, {"//", "$floordiv", 10}, {"/", "$truediv", 10},
};

static bool is_next(python_parser *p, const char *token)
{
    p->at += strspn(p->at, " \n");
    size_t length = strlen(token);
    if (p->failed || strncmp(p->at, token, length) != 0)
        return false;
    return !strchr(LETTERS, token[0]) || strspn(p->at, LETTERS DIGITS) == length;
}

static bool take(python_parser *p, const char *token)
{
    bool found = is_next(p, token);
    p->at += found ? strlen(token) : 0;
    return found;
}

static void expect(python_parser *p, const char *token)
{
    p->failed |= !take(p, token);
}

static td_syntax *node(python_parser *p, td_syntax_kind kind, const char *name)
{
    p->failed |= !td_import_spend(p->im, 2);
    td_syntax *syntax = TD_POOL_NEW(&p->im->pool, td_syntax);
    *syntax = (td_syntax){.kind = kind, .name = name};
    return syntax;
}

static td_syntax *constant(python_parser *p, td_term term)
{
    td_syntax *syntax = node(p, TD_SYNTAX_CONSTANT, NULL);
    syntax->constant = term;
    return syntax;
}

static td_syntax *with(python_parser *p, td_syntax *parent, td_syntax *item)
{
    *(parent->last ? &parent->last->next : &parent->first) = item;
    parent->last = item;
    parent->count++;
    parent->depth = TD_MAX(parent->depth, item->depth + 1);
    p->failed |= parent->depth > MAX_DEPTH;
    return parent;
}

static td_syntax *pair(python_parser *p, td_syntax_kind kind, const char *name, td_syntax *a,
                       td_syntax *b)
{
    return with(p, with(p, node(p, kind, name), a), b);
}

static const char *cut(python_parser *p, size_t length)
{
    char *text = memcpy(td_pool_allocate(&p->im->pool, length + 1), p->at, length);
    p->at += length;
    return text;
}

static const char *identifier(python_parser *p)
{
    p->at += strspn(p->at, " \n");
    p->failed |= strspn(p->at, LETTERS) == 0;
    return cut(p, strspn(p->at, LETTERS DIGITS));
}

static td_syntax *number(python_parser *p)
{
    size_t length = strspn(p->at, DIGITS ".");
    if (p->at[length] == 'e') {
        length += 1 + (p->at[length + 1] == '-' || p->at[length + 1] == '+');
        length += strspn(p->at + length, DIGITS);
    }
    td_term term = TD_NO_TERM;
    p->failed |= !td_term_parse_number(p->at, length, &term);
    p->at += length;
    return constant(p, term);
}

static td_syntax *expression(python_parser *p);
static td_syntax *operation(python_parser *p, int level);

static td_syntax *argument(python_parser *p)
{
    if (take(p, "..."))
        return node(p, TD_SYNTAX_NAME, "...");
    if (take(p, "*"))
        return node(p, TD_SYNTAX_NAME, "*");
    const char *after = p->at + strspn(p->at, LETTERS DIGITS);
    const char *key = after[0] == '=' && after[1] != '=' ? identifier(p) : NULL;
    p->at += key && *p->at == '=';
    td_syntax *value = expression(p);
    value->key = key;
    return value;
}

static td_syntax *arguments(python_parser *p, td_syntax *parent, const char *close)
{
    while (!p->failed && !take(p, close)) {
        with(p, parent, argument(p));
        if (!is_next(p, close))
            expect(p, ",");
    }
    return parent;
}

static td_syntax *named(python_parser *p)
{
    const char *name = identifier(p);
    if (td_word_is_among(name, "math torch") && take(p, "."))
        name = identifier(p);
    if (td_word_is_among(name, "True true False false"))
        return constant(p, TD_BOOL_TERM(strlen(name) == 4));
    if (td_word_is_among(name, "None inf"))
        return constant(p, name[0] == 'N' ? TD_NO_TERM : TD_REAL_TERM(INFINITY));
    /* A guard's L['x'] is one of the inputs. */
    const char *close = take(p, "(") ? ")" : strcmp(name, "L") == 0 && take(p, "[") ? "]" : NULL;
    return close ? arguments(p, node(p, TD_SYNTAX_CALL, name), close)
                 : node(p, TD_SYNTAX_NAME, name);
}

static td_syntax *atom(python_parser *p)
{
    if (take(p, "["))
        return arguments(p, node(p, TD_SYNTAX_LIST, NULL), "]");
    if (take(p, "(")) {
        td_syntax *inner = expression(p);
        expect(p, ")");
        return inner;
    }
    if (take(p, "'") || take(p, "\"")) {
        const char *quote = p->at[-1] == '"' ? "\"" : "'";
        const char *text = cut(p, strcspn(p->at, quote));
        expect(p, quote);
        return constant(p, TD_TEXT_TERM(text));
    }
    return *p->at >= '0' && *p->at <= '9' ? number(p) : named(p);
}

static td_syntax *subscript(python_parser *p, td_syntax *of)
{
    td_syntax *index = pair(p, TD_SYNTAX_INDEX, NULL, of,
                            is_next(p, ":") ? constant(p, TD_NO_TERM) : expression(p));
    if (take(p, ":"))
        with(p, index, is_next(p, "]") ? constant(p, TD_NO_TERM) : expression(p));
    expect(p, "]");
    return index;
}

static td_syntax *primary(python_parser *p)
{
    td_syntax *value = atom(p);
    for (;;) {
        if (take(p, "[")) {
            value = subscript(p, value);
        } else if (take(p, ".")) {
            const char *name = identifier(p);
            if (take(p, "(")) {
                td_syntax *call = node(p, TD_SYNTAX_CALL, td_import_text(p->im, ".%s", name));
                value = arguments(p, with(p, call, value), ")");
            } else {
                value = pair(p, TD_SYNTAX_INDEX, NULL, value, constant(p, TD_TEXT_TERM(name)));
            }
        } else {
            return value;
        }
    }
}

static td_syntax *prefixed(python_parser *p)
{
    if (take(p, "not"))
        return with(p, node(p, TD_SYNTAX_CALL, "$not"), operation(p, NOT_LEVEL));
    if (take(p, "-"))
        return with(p, node(p, TD_SYNTAX_CALL, "$neg"), operation(p, SIGN_LEVEL));
    return primary(p);
}

static const struct python_operator *take_operator(python_parser *p, int level)
{
    for (size_t i = 0; i < TD_COUNT(operators); i++) {
        if (is_next(p, operators[i].spelling))
            return operators[i].level >= level && take(p, operators[i].spelling) ? &operators[i]
                                                                                 : NULL;
    }
    return NULL;
}

/* What operators of at least this level join. */
static td_syntax *operation(python_parser *p, int level)
{
    p->failed |= ++p->depth > MAX_DEPTH;
    td_syntax *left = p->failed ? constant(p, TD_NO_TERM) : prefixed(p);
    const td_syntax *compared = NULL;
    for (const struct python_operator *o; (o = take_operator(p, level));) {
        td_syntax *right = operation(p, o->level > SIGN_LEVEL ? SIGN_LEVEL : o->level + 1);
        if (!o->op) {
            left = pair(p, o->level == 1 ? TD_SYNTAX_OR : TD_SYNTAX_AND, NULL, left, right);
        } else if (o->level == COMPARISON_LEVEL && compared) {
            /* a < b < c is a < b and b < c. */
            td_syntax *again = td_pool_copy(&p->im->pool, compared, sizeof(*compared));
            left = pair(p, TD_SYNTAX_AND, NULL, left, pair(p, TD_SYNTAX_CALL, o->op, again, right));
        } else {
            left = pair(p, TD_SYNTAX_CALL, o->op, left, right);
        }
        compared = o->level == COMPARISON_LEVEL ? right : NULL;
    }
    p->depth--;
    return left;
}

static td_syntax *expression(python_parser *p)
{
    td_syntax *value = operation(p, 0);
    if (!take(p, "if"))
        return value;
    td_syntax *choice = pair(p, TD_SYNTAX_IF, NULL, value, operation(p, 0));
    expect(p, "else");
    p->depth++;
    with(p, choice, expression(p));
    p->depth--;
    return choice;
}

static td_syntax *statement(python_parser *p)
{
    const char *after = p->at + strspn(p->at, LETTERS DIGITS ", ");
    if (after[0] != '=' || after[1] == '=')
        return expression(p);
    td_syntax *assignment = node(p, TD_SYNTAX_ASSIGN, NULL);
    do
        with(p, assignment, node(p, TD_SYNTAX_NAME, identifier(p)));
    while (take(p, ","));
    expect(p, "=");
    return with(p, assignment, expression(p));
}

const td_syntax *td_syntax_parse(td_importer *im, const char *text)
{
    void **parsed = td_name_slot(im, &im->expressions, text);
    if (*parsed)
        return *parsed;
    python_parser p = {.im = im, .at = text};
    td_syntax *sequence = node(&p, TD_SYNTAX_SEQUENCE, NULL);
    do
        with(&p, sequence, statement(&p));
    while (take(&p, ";"));
    *parsed = p.failed || *p.at ? NULL : sequence;
    return *parsed;
}

const td_syntax *td_syntax_parse_arguments(td_importer *im, const char *text)
{
    void **parsed = td_name_slot(im, &im->parameters, text);
    if (*parsed)
        return *parsed;
    python_parser p = {.im = im, .at = td_import_text(im, "%s)", text)};
    td_syntax *list = arguments(&p, node(&p, TD_SYNTAX_LIST, NULL), ")");
    *parsed = p.failed || *p.at ? NULL : list;
    return *parsed;
}

bool td_syntax_mentions(const td_syntax *syntax, const char *name)
{
    if (syntax->kind == TD_SYNTAX_NAME)
        return strcmp(syntax->name, name) == 0;
    for (const td_syntax *item = syntax->first; item; item = item->next) {
        if (td_syntax_mentions(item, name))
            return true;
    }
    return false;
}
