#include "client/model/import/numbers.h"

#include <string.h>

#include "client/formats/number.h"
#include "common/memory.h"

enum {
    ANY_COUNT = 0
};

/* Python's names come without "math." or "torch.". */
static const struct number_function {
    const char *op;
    size_t count;
    const char *names;
} functions[] = {
    {"$add", ANY_COUNT, "Add sym_sum"},
    {"$mul", ANY_COUNT, "Mul"},
    {"$min", ANY_COUNT, "Min min sym_min"},
    {"$max", ANY_COUNT, "Max max sym_max"},
    {"$and", ANY_COUNT, "And BitwiseFn_bitwise_and"},
    {"$or", ANY_COUNT, "Or BitwiseFn_bitwise_or"},
    {"$xor", 2, "BitwiseFn_bitwise_xor"},
    {"$sub", 2, ""},
    {"$truediv", 2, "Rational IntTrueDiv FloatTrueDiv"},
    {"$floordiv", 2, "FloorDiv CleanDiv"},
    {"$mod", 2, "Mod PythonMod"},
    {"$pow", 2, "Pow PowByNatural FloatPow pow"},
    {"$lshift", 2, "LShift"},
    {"$rshift", 2, "RShift"},
    {"$eq", 2, "Eq Equality"},
    {"$ne", 2, "Ne Unequality"},
    {"$lt", 2, "Lt StrictLessThan"},
    {"$le", 2, "Le LessThan"},
    {"$gt", 2, "Gt StrictGreaterThan"},
    {"$ge", 2, "Ge GreaterThan"},
    {"$neg", 1, ""},
    {"$not", 1, "Not sym_not"},
    {"$abs", 1, "Abs abs"},
    {"$floor", 1, "FloorToInt floor"},
    {"$ceil", 1, "CeilToInt ceiling ceil"},
    {"$trunc", 1, "TruncToInt trunc int sym_int"},
    {"$round", 1, "RoundToInt round"},
    {"$float", 1, "ToFloat float sym_float"},
    {"$sqrt", 1, "OpaqueUnaryFn_sqrt sqrt _sym_sqrt sym_sqrt"},
    {"$log2", 1, "OpaqueUnaryFn_log2 log2"},
};

static bool is_whole(td_term term)
{
    return term.kind == TD_TERM_INT || term.kind == TD_TERM_BOOL;
}

static bool is_number(td_term term)
{
    return is_whole(term) || term.kind == TD_TERM_REAL;
}

static double real_of(td_term term)
{
    return is_whole(term) ? (double)term.integer : term.real;
}

bool td_term_parse_number(const char *text, size_t length, td_term *term)
{
    td_number number;
    if (!td_number_parse(text, length, &number))
        return false;
    *term = number.kind != TD_NUMBER_FLOAT && number.exact ? TD_INT_TERM(number.integer)
                                                           : TD_REAL_TERM(number.real);
    return true;
}

bool td_term_is_true(td_term term)
{
    if (is_number(term))
        return real_of(term) != 0;
    return term.kind == TD_TERM_TEXT ? term.text[0] != '\0' : term.count > 0;
}

bool td_terms_equal(td_term a, td_term b)
{
    if (is_number(a) && is_number(b))
        return is_whole(a) && is_whole(b) ? a.integer == b.integer : real_of(a) == real_of(b);
    if (a.kind != b.kind || a.count != b.count)
        return false;
    for (size_t i = 0; i < a.count; i++) {
        if (!td_terms_equal(a.items[i], b.items[i]))
            return false;
    }
    if (a.kind == TD_TERM_TEXT)
        return strcmp(a.text, b.text) == 0;
    return a.kind != TD_TERM_VALUE || a.value == b.value;
}

/* Each of these gives null for what it leaves to the worker, such as an overflow. */

static td_term fold_integers(const char *op, int64_t a, int64_t b)
{
    int64_t c = 0;
    if ((strcmp(op, "$add") == 0 && !__builtin_add_overflow(a, b, &c)) ||
        (strcmp(op, "$sub") == 0 && !__builtin_sub_overflow(a, b, &c)) ||
        (strcmp(op, "$mul") == 0 && !__builtin_mul_overflow(a, b, &c)))
        return TD_INT_TERM(c);
    if (td_word_is_among(op, "$min $max"))
        return TD_INT_TERM((strcmp(op, "$min") == 0) == (a < b) ? a : b);
    if (b > 0 && strcmp(op, "$floordiv") == 0)
        return TD_INT_TERM(a / b - (a % b < 0));
    if (b > 0 && strcmp(op, "$mod") == 0)
        return TD_INT_TERM(a % b + (a % b < 0 ? b : 0));
    return TD_NO_TERM;
}

static td_term fold_reals(const char *op, double a, double b)
{
    if (td_word_is_among(op, "$add $sub"))
        return TD_REAL_TERM(strcmp(op, "$add") == 0 ? a + b : a - b);
    if (strcmp(op, "$mul") == 0)
        return TD_REAL_TERM(a * b);
    return strcmp(op, "$truediv") == 0 && b != 0 ? TD_REAL_TERM(a / b) : TD_NO_TERM;
}

static td_term fold_lists(td_importer *im, const char *op, td_term a, td_term b)
{
    bool joins = strcmp(op, "$add") == 0 && b.kind == TD_TERM_LIST;
    bool repeats = strcmp(op, "$mul") == 0 && b.kind == TD_TERM_INT && b.integer <= TD_MAX_RANK;
    if (!joins && !repeats)
        return TD_NO_TERM;
    td_term list =
        td_term_list(im, joins ? a.count + b.count : a.count * (size_t)TD_MAX(b.integer, 0));
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = joins && i >= a.count ? b.items[i - a.count] : a.items[i % a.count];
    return list;
}

static td_term fold(td_importer *im, const char *op, td_term a, td_term b)
{
    bool open = (a.kind == TD_TERM_VALUE && (is_number(b) || b.kind == TD_TERM_VALUE)) ||
                (b.kind == TD_TERM_VALUE && is_number(a));
    if (open)
        return TD_NO_TERM;
    if (td_word_is_among(op, "$eq $ne") && td_import_spend(im, a.count))
        return TD_BOOL_TERM(td_terms_equal(a, b) == (strcmp(op, "$eq") == 0));
    if (a.kind == TD_TERM_LIST)
        return fold_lists(im, op, a, b);
    if (!is_number(a) || !is_number(b))
        return TD_NO_TERM;
    bool whole = is_whole(a) && is_whole(b);
    if (td_word_is_among(op, "$lt $le $gt $ge")) {
        td_term low = op[1] == 'l' ? a : b, high = op[1] == 'l' ? b : a;
        bool less = whole ? low.integer < high.integer : real_of(low) < real_of(high);
        return TD_BOOL_TERM(less || (op[2] == 'e' && td_terms_equal(a, b)));
    }
    return whole && strcmp(op, "$truediv") != 0 ? fold_integers(op, a.integer, b.integer)
                                                : fold_reals(op, real_of(a), real_of(b));
}

static td_term emit(td_importer *im, const char *op, td_term *args, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        args[i].key = NULL;
        if (td_term_shape(im, args[i]) || !(is_number(args[i]) || args[i].kind == TD_TERM_VALUE))
            td_import_refuse(im, "arithmetic on what is not a number");
    }
    return td_emit(im, op, args, count, 1);
}

td_term td_number_binary(td_importer *im, const char *op, td_term a, td_term b)
{
    td_term folded = fold(im, op, a, b);
    return folded.kind != TD_TERM_NONE ? folded : emit(im, op, TD_TERMS(a, b));
}

static td_term unary(td_importer *im, const char *op, td_term a)
{
    if (strcmp(op, "$not") == 0 && a.kind != TD_TERM_VALUE)
        return TD_BOOL_TERM(!td_term_is_true(a));
    if (strcmp(op, "$neg") == 0 && is_number(a))
        return td_number_binary(im, "$mul", a, TD_INT_TERM(-1));
    if (strcmp(op, "$float") == 0 && is_number(a))
        return TD_REAL_TERM(real_of(a));
    return emit(im, op, TD_TERMS(a));
}

static bool literal(const char *name, td_term a, td_term *result)
{
    *result = a;
    if (strcmp(name, "Float") != 0 || a.kind != TD_TERM_TEXT)
        return td_word_is_among(name, "Integer Identity");
    return td_term_parse_number(a.text, strlen(a.text), result);
}

bool td_number_call(td_importer *im, const char *name, const td_term *args, size_t count,
                    td_term *result)
{
    if (count == 0)
        return false;
    for (const struct number_function *f = functions; f < functions + TD_COUNT(functions); f++) {
        if (strcmp(name, f->op) != 0 && (name[0] == '$' || !td_word_is_among(name, f->names)))
            continue;
        if (f->count == ANY_COUNT && count == 1 && args[0].count > 0) {
            count = args[0].count;
            args = args[0].items;
        }
        if (f->count != ANY_COUNT && f->count != count)
            return false;
        *result = f->count == 1 ? unary(im, f->op, args[0]) : args[0];
        for (size_t i = 1; i < count; i++)
            *result = td_number_binary(im, f->op, *result, args[i]);
        return true;
    }
    return literal(name, args[0], result);
}
