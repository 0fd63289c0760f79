#include "client/model/import/rows.h"

#include <inttypes.h>
#include <string.h>

#include "client/model/import/complex.h"
#include "client/model/import/helpers.h"
#include "client/model/import/numbers.h"
#include "common/memory.h"

#define ATEN "torch.ops.aten."

/* Where and how a tensor is kept is the deployment's affair. A result's layout is checked with its
 * sizes. */
#define IRRELEVANT "device layout pin_memory memory_format non_blocking cudnn_enabled"

#define ROW(names, parameters, body) {TD_ATEN_PLAIN, names, parameters, body, NULL},
#define SAME(names, parameters) ROW(names, parameters, "op(...)")
#define TEST(names, parameters, body) {TD_ATEN_TEST, names, parameters, body, NULL},
#define VIEW(names, parameters, body, inverse) {TD_ATEN_VIEW, names, parameters, body, inverse},
#define RESHAPE(names, parameters, body) {TD_ATEN_RESHAPE, names, parameters, body, RESHAPED},
#define DETACH(names, parameters, body) {TD_ATEN_DETACH, names, parameters, body, NULL},
#define RESHAPED "reshape(new, sizes(self))"

static const td_aten_row rows[] = {
#include "client/model/import/aten.def"
};

/* "add.Tensor|Scalar" is two names, and "abs" is "abs.default". */
static void index_word(td_importer *im, const td_aten_row *row, const char *word, size_t length)
{
    int stem = (int)strcspn(word, ". ");
    const char *overloads = (size_t)stem < length ? word + stem : ".default";
    while (*overloads == '.' || *overloads == '|') {
        int size = (int)strcspn(++overloads, "| ");
        const char *name = td_import_text(im, "%.*s.%.*s", stem, word, size, overloads);
        *td_name_slot(im, &im->rows, name) = (void *)row;
        overloads += size;
    }
}

void td_aten_index(td_importer *im)
{
    for (const td_aten_row *row = rows; row < rows + TD_COUNT(rows); row++) {
        for (const char *at = row->names; *at; at += strspn(at, " ")) {
            size_t length = strcspn(at, " ");
            index_word(im, row, at, length);
            at += length;
        }
    }
}

static bool ends_with(const char *text, size_t length, const char *end)
{
    return length > strlen(end) && strncmp(text + length - strlen(end), end, strlen(end)) == 0;
}

/* The row for an overload that only adds `out`. Binding refuses one that differs in more. */
static const td_aten_row *row_without_out(td_importer *im, const char *op, const char *overload)
{
    size_t length = strlen(overload);
    if (ends_with(overload, length, "_out"))
        return td_name_find(&im->rows, td_import_text(im, "%s%.*s", op, (int)length - 4, overload));
    if (strcmp(overload, ".out") != 0)
        return NULL;
    const td_aten_row *row = td_name_find(&im->rows, td_import_text(im, "%s.Tensor", op));
    return row ? row : td_name_find(&im->rows, td_import_text(im, "%s.default", op));
}

bool td_aten_find(td_importer *im, const char *target, td_aten_call *call)
{
    bool is_aten = strncmp(target, ATEN, strlen(ATEN)) == 0;
    const char *name = is_aten ? target + strlen(ATEN) : target;
    size_t stem = strcspn(name, ".");
    const char *overload = name + stem;
    *call = (td_aten_call){.row = td_name_find(&im->rows, name)};
    bool is_operator = ends_with(name, stem, "__");
    bool copies = !call->row && ends_with(name, stem, "_copy");
    call->in_place = is_operator ? strncmp(name, "__i", 3) == 0 && strncmp(name, "__inv", 5) != 0
                                 : ends_with(name, stem, "_");
    if (is_operator && call->in_place)
        call->op = td_import_text(im, "__%.*s", (int)stem - 3, name + 3);
    else
        call->op = td_import_text(im, "%.*s", (int)stem - (copies ? 5 : call->in_place), name);
    if (!call->row && is_aten)
        call->row = td_name_find(&im->rows, td_import_text(im, "%s%s", call->op, overload));
    if (!call->row && is_aten && (call->row = row_without_out(im, call->op, overload)))
        call->has_out = true;
    if (!call->row || (copies && call->row->kind < TD_ATEN_VIEW))
        return false;
    call->kind = copies ? TD_ATEN_PLAIN : call->row->kind;
    call->rebinds = call->in_place && call->kind >= TD_ATEN_VIEW;
    call->in_place &= !call->rebinds;
    return true;
}

/* A parameter is `name` or `name=default`. */
static const char *parameter_name(const td_syntax *parameter)
{
    return parameter->key ? parameter->key : parameter->name;
}

static void refuse_argument(td_importer *im, const char *name, td_term value)
{
    if (value.kind == TD_TERM_BOOL)
        td_import_refuse(im, "%s=%s", name, value.integer ? "True" : "False");
    else if (value.kind == TD_TERM_INT)
        td_import_refuse(im, "%s=%" PRId64, name, value.integer);
    else if (value.kind == TD_TERM_TEXT)
        td_import_refuse(im, "%s='%s'", name, value.text);
    else
        td_import_refuse(im, "the argument %s", name);
}

/* Takes the parameter's argument out of `args`, by setting its key to "". */
static bool take_argument(const td_aten_call *call, const char *name, size_t place, td_term *args,
                          size_t count, td_term *value)
{
    for (size_t i = 0; i < count; i++) {
        bool by_place = !args[i].key || (i == 0 && call->in_place);
        if (by_place ? i == place : strcmp(args[i].key, name) == 0) {
            *value = args[i];
            args[i].key = "";
            return true;
        }
    }
    return false;
}

static void bind_parameter(td_importer *im, td_aten_call *call, const td_syntax *parameter,
                           const td_syntax *body, td_term *args, size_t count)
{
    const char *name = parameter_name(parameter);
    bool ignored = name[0] == '_';
    td_term fallback = TD_NO_TERM, value;
    if (parameter->key)
        fallback = td_evaluate(&(td_environment){.im = im}, parameter, 1);
    if (!take_argument(call, name + ignored, call->count, args, count, &value)) {
        value = fallback;
        if (!parameter->key)
            td_import_refuse(im, "no argument %s", name);
    }
    if (ignored)
        return;
    if (!td_terms_equal(value, fallback) && !td_syntax_mentions(body, name) &&
        !td_syntax_mentions(body, "..."))
        refuse_argument(im, name, value);
    call->sets_dtype |= strcmp(name, "dtype") == 0 && value.kind != TD_TERM_NONE;
    value.key = name;
    call->args[call->count++] = value;
}

void td_aten_bind(td_importer *im, td_aten_call *call, const td_term *args, size_t count)
{
    const td_syntax *parameters = td_syntax_parse_arguments(im, call->row->parameters);
    const td_syntax *body = td_syntax_parse(im, call->row->body);
    if (!parameters || !body || parameters->count > TD_MAX_ATEN_PARAMETERS) {
        td_import_refuse(im, "its row in the table is malformed");
        return;
    }
    td_term *left = td_pool_copy(&im->pool, args, count * sizeof(*args));
    bool states_dtype = td_syntax_mentions(body, "result_dtype");
    call->sets_dtype = states_dtype;
    call->positional = SIZE_MAX;
    for (const td_syntax *parameter = parameters->first; parameter; parameter = parameter->next) {
        if (strcmp(parameter_name(parameter), "*") == 0)
            call->positional = call->count;
        else
            bind_parameter(im, call, parameter, body, left, count);
    }
    for (size_t i = 0; i < count; i++) {
        const char *name = left[i].key ? left[i].key : "at the end";
        if (*name && left[i].kind != TD_TERM_NONE && !td_word_is_among(name, IRRELEVANT) &&
            !(states_dtype && strcmp(name, "dtype") == 0))
            refuse_argument(im, name, left[i]);
    }
}

static bool call_function(td_environment *env, const char *name, td_term *args, size_t count,
                          size_t wanted, td_term *result)
{
    td_aten_call *call = env->state;
    if (td_helper_call(env->im, call, name, args, count, result))
        return true;
    if (name[0] < 'a' || name[0] > 'z')
        return false;
    *result = td_emit(env->im, strcmp(name, "op") == 0 ? call->op : name, args, count, wanted);
    return true;
}

static td_term expand(td_importer *im, td_aten_call *call, const char *body, size_t wanted,
                      td_term new)
{
    td_term forwarded[TD_MAX_ATEN_PARAMETERS];
    td_environment env = {.im = im,
                          .forwarded = forwarded,
                          .forwarded_count = call->count,
                          .call = call_function,
                          .state = call};
    for (size_t i = 0; i < call->count; i++) {
        td_environment_bind(&env, call->args[i].key, call->args[i]);
        forwarded[i] = call->args[i];
        forwarded[i].key = i < call->positional ? NULL : forwarded[i].key;
    }
    td_environment_bind(&env, "result_dtype", TD_TEXT_TERM(td_dtype_name(call->result_dtype)));
    td_environment_bind(&env, "new", new);
    return td_evaluate(&env, td_syntax_parse(im, body), wanted);
}

td_term td_aten_expand(td_importer *im, td_aten_call *call)
{
    if (call->complex)
        return td_complex_expand(im, call);
    return expand(im, call, call->row->body, call->result_count, TD_NO_TERM);
}

td_term td_aten_invert(td_importer *im, td_aten_call *call, td_term new)
{
    return expand(im, call, call->row->inverse, 1, new);
}

td_term td_aten_compose(td_importer *im, const char *body, const td_term *terms, size_t count)
{
    static const char *const names[] = {"a", "b", "c"};
    td_aten_call call = {.count = TD_MIN(count, TD_COUNT(names))};
    for (size_t i = 0; i < call.count; i++) {
        call.args[i] = terms[i];
        call.args[i].key = names[i];
    }
    return expand(im, &call, body, 1, TD_NO_TERM);
}
