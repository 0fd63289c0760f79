#include "client/model/import/evaluate.h"

#include <inttypes.h>
#include <string.h>

#include "client/model/import/numbers.h"
#include "common/memory.h"

void td_environment_bind(td_environment *env, const char *name, td_term term)
{
    term.key = name;
    if (env->name_count == TD_MAX_BOUND_NAMES)
        td_import_refuse(env->im, "too many names");
    else
        env->names[env->name_count++] = term;
}

static td_term look_up(td_environment *env, const char *name)
{
    for (size_t i = env->name_count; i-- > 0;) {
        if (strcmp(env->names[i].key, name) == 0)
            return env->names[i];
    }
    td_import_refuse(env->im, "the name %s is unknown", name);
    return TD_NO_TERM;
}

static bool is_forwarding(const td_syntax *syntax)
{
    return syntax && syntax->kind == TD_SYNTAX_NAME && strcmp(syntax->name, "...") == 0;
}

/* `...` may come first. */
static td_term evaluate_items(td_environment *env, const td_syntax *syntax)
{
    bool forwards = is_forwarding(syntax->first);
    size_t used = forwards ? env->forwarded_count : 0;
    td_term list = td_term_list(env->im, used + syntax->count - forwards);
    if (list.count == 0)
        return list;
    for (size_t i = 0; i < used; i++)
        list.items[i] = env->forwarded[i];
    for (const td_syntax *item = forwards ? syntax->first->next : syntax->first; item;
         item = item->next) {
        list.items[used] = td_evaluate(env, item, 1);
        list.items[used++].key = item->key;
    }
    return list;
}

static td_term call(td_environment *env, const td_syntax *syntax, size_t wanted)
{
    td_term args = evaluate_items(env, syntax), result = TD_NO_TERM;
    if (td_import_stopped(env->im) ||
        (env->call && env->call(env, syntax->name, args.items, args.count, wanted, &result)) ||
        td_number_call(env->im, syntax->name, args.items, args.count, &result))
        return result;
    td_import_refuse(env->im, "the function %s is unknown", syntax->name);
    return TD_NO_TERM;
}

/* A condition that is known only when the program runs chooses between two computed values. */
static td_term choice(td_environment *env, const td_syntax *syntax, size_t wanted)
{
    td_term condition = td_evaluate(env, syntax->first->next, 1);
    if (condition.kind != TD_TERM_VALUE)
        return td_evaluate(env, td_term_is_true(condition) ? syntax->first : syntax->last, wanted);
    td_term yes = td_evaluate(env, syntax->first, 1), no = td_evaluate(env, syntax->last, 1);
    if (wanted != 1)
        td_import_refuse(env->im, "a setting that is not constant");
    return td_emit(env->im, "$choose", TD_TERMS(condition, yes, no), 1);
}

static td_term logic(td_environment *env, const td_syntax *syntax)
{
    bool either = syntax->kind == TD_SYNTAX_OR;
    td_term left = td_evaluate(env, syntax->first, 1);
    if (left.kind != TD_TERM_VALUE)
        return td_term_is_true(left) == either ? left : td_evaluate(env, syntax->last, 1);
    return td_number_binary(env->im, either ? "$or" : "$and", left,
                            td_evaluate(env, syntax->last, 1));
}

static size_t slice_end(td_term end, size_t count, size_t fallback)
{
    if (end.kind != TD_TERM_INT)
        return fallback;
    int64_t place = end.integer < 0 ? end.integer + (int64_t)count : end.integer;
    return TD_MIN((size_t)TD_MAX(place, 0), count);
}

static td_term subscript(td_environment *env, const td_syntax *syntax)
{
    td_term parts = evaluate_items(env, syntax);
    if (td_import_stopped(env->im) || parts.count < 2)
        return TD_NO_TERM;
    td_term of = parts.items[0], index = parts.items[1];
    if (parts.count == 3 && of.kind == TD_TERM_LIST && index.kind != TD_TERM_VALUE &&
        parts.items[2].kind != TD_TERM_VALUE) {
        size_t start = slice_end(index, of.count, 0);
        size_t end = TD_MAX(slice_end(parts.items[2], of.count, of.count), start);
        return (td_term){.kind = TD_TERM_LIST, .items = of.items + start, .count = end - start};
    }
    if (parts.count == 2 && of.kind == TD_TERM_LIST && index.kind == TD_TERM_INT &&
        index.integer >= -(int64_t)of.count && index.integer < (int64_t)of.count)
        return of.items[index.integer + (index.integer < 0 ? (int64_t)of.count : 0)];
    if (index.kind == TD_TERM_INT)
        index = TD_TEXT_TERM(td_import_text(env->im, "%" PRId64, index.integer));
    for (size_t i = 0; index.kind == TD_TERM_TEXT && i < of.count && td_import_spend(env->im, 1);
         i++) {
        if (of.items[i].key && strcmp(of.items[i].key, index.text) == 0)
            return of.items[i];
    }
    td_import_refuse(env->im, "a setting or an index that is out of range, or not constant");
    return TD_NO_TERM;
}

static td_term assign(td_environment *env, const td_syntax *syntax)
{
    size_t count = syntax->count - 1, i = 0;
    td_term value = td_evaluate(env, syntax->last, count);
    for (const td_syntax *name = syntax->first; name != syntax->last; name = name->next, i++)
        td_environment_bind(env, name->name,
                            count == 1        ? value
                            : i < value.count ? value.items[i]
                                              : TD_NO_TERM);
    return TD_NO_TERM;
}

static td_term evaluate(td_environment *env, const td_syntax *syntax, size_t wanted)
{
    switch (syntax->kind) {
    case TD_SYNTAX_CONSTANT:
        return syntax->constant;
    case TD_SYNTAX_NAME:
        return look_up(env, syntax->name);
    case TD_SYNTAX_CALL:
        return call(env, syntax, wanted);
    case TD_SYNTAX_LIST:
        return evaluate_items(env, syntax);
    case TD_SYNTAX_IF:
        return choice(env, syntax, wanted);
    case TD_SYNTAX_AND:
    case TD_SYNTAX_OR:
        return logic(env, syntax);
    case TD_SYNTAX_INDEX:
        return subscript(env, syntax);
    case TD_SYNTAX_ASSIGN:
        return assign(env, syntax);
    case TD_SYNTAX_SEQUENCE:
        break;
    }
    for (const td_syntax *item = syntax->first; item != syntax->last; item = item->next)
        td_evaluate(env, item, 1);
    return td_evaluate(env, syntax->last, wanted);
}

td_term td_evaluate(td_environment *env, const td_syntax *syntax, size_t wanted)
{
    if (!syntax)
        td_import_refuse(env->im, "its syntax is unknown");
    if (!syntax || !td_import_spend(env->im, 1) || td_import_stopped(env->im))
        return TD_NO_TERM;
    td_term term = evaluate(env, syntax, wanted);
    term.key = NULL;
    return term;
}
