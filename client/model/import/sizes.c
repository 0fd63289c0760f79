#include "client/model/import/sizes.h"

#include <inttypes.h>
#include <string.h>

#include "client/model/import/evaluate.h"
#include "common/memory.h"

#define SYMBOL_START "Symbol('"

enum {
    MADE_UP_SIZE = 2,
    STRIDED_LAYOUT = 7,
    COMPLEX64 = 10,
    COMPLEX128 = 11,
};

td_size_symbol *td_size_symbol_named(td_importer *im, const char *name)
{
    td_size_symbol *symbol = td_name_find(&im->symbols, name);
    if (symbol)
        return symbol;
    symbol = TD_POOL_NEW(&im->pool, td_size_symbol);
    *symbol = (td_size_symbol){.name = td_pool_text(&im->pool, name),
                               .bit = 1ULL << 63,
                               .example = MADE_UP_SIZE,
                               .most = INT64_MAX};
    return *td_name_slot(im, &im->symbols, symbol->name) = symbol;
}

static const char *expression_of(const td_json_item *size)
{
    return td_json_text(td_json_member(size, "as_expr"), "expr_str");
}

td_size_symbol *td_size_next_symbol(td_importer *im, const td_json_item *size, const char **cursor)
{
    const char *start = strstr(*cursor ? *cursor : expression_of(size), SYMBOL_START);
    if (!start || !td_import_spend(im, 1))
        return NULL;
    *cursor = start + strlen(SYMBOL_START);
    char name[64];
    snprintf(name, sizeof(name), "%.*s", (int)TD_MIN(strcspn(*cursor, "'"), 63), *cursor);
    return td_size_symbol_named(im, name);
}

bool td_size_is_symbol(const td_json_item *size)
{
    return strncmp(expression_of(size), SYMBOL_START, strlen(SYMBOL_START)) == 0;
}

static bool call_symbol(td_environment *env, const char *name, td_term *args, size_t count,
                        size_t wanted, td_term *result)
{
    (void)wanted;
    if (strcmp(name, "Symbol") != 0 || count == 0 || args[0].kind != TD_TERM_TEXT)
        return false;
    const td_size_symbol *symbol = td_size_symbol_named(env->im, args[0].text);
    *result = *(bool *)env->state ? TD_INT_TERM(symbol->example) : symbol->term;
    if (result->kind == TD_TERM_NONE)
        td_import_refuse(env->im, "the size %s does not follow from the inputs' sizes",
                         symbol->name);
    return true;
}

static td_term evaluate_size(td_importer *im, const td_json_item *size, bool at_example)
{
    const td_json_item *fixed = td_json_member(size, "as_int");
    if (td_json_is(fixed, TD_JSON_INT))
        return TD_INT_TERM(fixed->integer);
    td_environment env = {.im = im, .call = call_symbol, .state = &at_example};
    return td_evaluate(&env, td_syntax_parse(im, expression_of(size)), 1);
}

td_term td_size_evaluate(td_importer *im, const td_json_item *size)
{
    return evaluate_size(im, size, false);
}

int64_t td_size_example(td_importer *im, const td_json_item *size)
{
    const td_json_item *expression = td_json_member(size, "as_expr");
    const td_json_item *hint = td_json_case(expression ? td_json_member(expression, "hint") : size);
    if (td_json_is(hint, TD_JSON_INT) || td_json_is(hint, TD_JSON_BOOL))
        return hint->integer;
    const char *refusal = TD_TAKE(im->refusal);
    td_term example = hint ? TD_NO_TERM : evaluate_size(im, size, true);
    im->refusal = refusal;
    return example.kind == TD_TERM_INT ? example.integer : MADE_UP_SIZE;
}

static td_model_size model_size(td_importer *im, const td_json_item *size)
{
    td_model_size made = {.example = td_size_example(im, size)};
    const char *cursor = NULL;
    for (const td_size_symbol *symbol; (symbol = td_size_next_symbol(im, size, &cursor));)
        made.symbols |= symbol->bit;
    made.is_symbol = td_size_is_symbol(size) && made.symbols != 1ULL << 63;
    return made;
}

bool td_exported_is_complex(const td_json_item *meta)
{
    const td_json_item *dtype = td_json_member(meta, "dtype");
    return td_json_is(dtype, TD_JSON_INT) &&
           (dtype->integer == COMPLEX64 || dtype->integer == COMPLEX128);
}

td_dtype td_exported_dtype(td_importer *im, const td_json_item *number)
{
    static const char *const names[] = {
        [1] = "uint8",     [2] = "int8",     [3] = "int16",          [4] = "int32",
        [5] = "int64",     [6] = "float16",  [7] = "float32",        [8] = "float64",
        [9] = "complex32", [10] = "float32", [11] = "float64",       [12] = "bool",
        [13] = "bfloat16", [28] = "uint16",  [29] = "float8_e4m3fn", [30] = "float8_e5m2",
    };
    if (!td_json_is(number, TD_JSON_INT)) {
        td_import_fail(im, TD_INVALID, "a dtype is not a number");
        return TD_NO_DTYPE;
    }
    const char *name = (uint64_t)number->integer < TD_COUNT(names) ? names[number->integer] : NULL;
    td_dtype dtype = name ? td_dtype_find(name) : TD_NO_DTYPE;
    if (dtype == TD_NO_DTYPE)
        td_import_refuse(im, "dtype %s",
                         name ? name : td_import_text(im, "number %" PRId64, number->integer));
    return dtype;
}

td_model_value td_exported_tensor(td_importer *im, const td_json_item *meta)
{
    const td_json_item *sizes = td_json_member(meta, "sizes");
    const td_json_item *layout = td_json_member(meta, "layout");
    size_t rank = td_json_count(sizes) + td_exported_is_complex(meta);
    td_model_value shape = {.dtype = td_exported_dtype(im, td_json_member(meta, "dtype"))};
    if (!td_json_is(sizes, TD_JSON_LIST))
        td_import_fail(im, TD_INVALID, "a tensor has no sizes");
    if (rank > TD_MAX_RANK)
        td_import_refuse(im, "more than %d dimensions", TD_MAX_RANK);
    if (td_json_is(layout, TD_JSON_INT) && layout->integer != STRIDED_LAYOUT)
        td_import_refuse(im, "a sparse tensor");
    if (shape.dtype == TD_NO_DTYPE || rank > TD_MAX_RANK)
        return (td_model_value){0};
    shape.known = td_import_spend(im, rank);
    shape.sizes = TD_POOL_ARRAY(&im->model->pool, td_model_size, rank);
    TD_JSON_EACH(size, sizes)
    {
        if (!td_json_is(td_json_member(size, "as_int"), TD_JSON_INT) && !*expression_of(size))
            td_import_fail(im, TD_INVALID, "a tensor's size is not a number or an expression");
        shape.sizes[shape.rank] = model_size(im, size);
        if (shape.sizes[shape.rank].example < 0 && !shape.sizes[shape.rank].symbols)
            td_import_fail(im, TD_INVALID, "a tensor has a negative size");
        shape.sizes[shape.rank].example = TD_MAX(shape.sizes[shape.rank].example, 0);
        shape.rank++;
    }
    if (shape.rank < rank)
        shape.sizes[shape.rank++] = (td_model_size){.example = 2};
    return shape;
}

td_model_value td_exported_number(td_importer *im, const td_json_item *size)
{
    td_model_size made = model_size(im, size);
    return (td_model_value){.known = true,
                            .sizes = td_pool_copy(&im->model->pool, &made, sizeof(made))};
}

td_exported_layout td_exported_layout_of(td_importer *im, const td_json_item *meta)
{
    td_exported_layout layout = {0};
    const td_json_item *size = td_json_first(td_json_member(meta, "sizes"));
    const td_json_item *stride = td_json_first(td_json_member(meta, "strides"));
    for (; size && stride && layout.rank < TD_MAX_RANK; size = size->next, stride = stride->next) {
        layout.sizes[layout.rank] = td_size_example(im, size);
        layout.strides[layout.rank++] = td_size_example(im, stride);
    }
    return layout;
}

/* Drops dimensions of size 1, and merges neighbours that step through memory as one would. */
static td_exported_layout coalesced(td_exported_layout layout)
{
    td_exported_layout runs = {0};
    for (size_t d = 0; d < layout.rank; d++) {
        uint64_t size = (uint64_t)layout.sizes[d], stride = (uint64_t)layout.strides[d];
        if (size == 1)
            continue;
        if (runs.rank > 0 && (uint64_t)runs.strides[runs.rank - 1] == size * stride)
            size *= (uint64_t)runs.sizes[--runs.rank];
        runs.sizes[runs.rank] = (int64_t)size;
        runs.strides[runs.rank++] = (int64_t)stride;
    }
    return runs;
}

/* A copy is one run with a stride of 1, and is made only from anything else. */
bool td_exported_reshape_is_view(td_importer *im, const td_json_item *from, const td_json_item *to)
{
    td_exported_layout had = coalesced(td_exported_layout_of(im, from));
    td_exported_layout has = coalesced(td_exported_layout_of(im, to));
    return has.rank > 1 || (had.rank <= 1 && had.strides[0] == has.strides[0]);
}
