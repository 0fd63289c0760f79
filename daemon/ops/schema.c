#include "daemon/ops/schema.h"

#include <stdio.h>
#include <string.h>

static _Noreturn void malformed(const td_op *op, const char *near)
{
    fprintf(stderr, "the schema of %s is malformed near '%s'\n", op->name, near);
    abort();
}

static bool cut_suffix(char *word, const char *suffix)
{
    size_t length = strlen(word);
    if (length < strlen(suffix) || strcmp(word + length - strlen(suffix), suffix) != 0)
        return false;
    word[length - strlen(suffix)] = '\0';
    return true;
}

static bool parse_type(char *word, td_parameter *parameter)
{
    static const char *const names[] = {
        [TD_TYPE_TENSOR] = "Tensor",
        [TD_TYPE_LONG_TENSOR] = "LongTensor",
        [TD_TYPE_BOOL_TENSOR] = "BoolTensor",
        [TD_TYPE_OPERAND] = "Tensor|Scalar",
        [TD_TYPE_TENSORS] = "Tensor[]",
        [TD_TYPE_SCALAR] = "Scalar",
        [TD_TYPE_INT] = "int",
        [TD_TYPE_FLOAT] = "float",
        [TD_TYPE_BOOL] = "bool",
        [TD_TYPE_STRING] = "str",
        [TD_TYPE_DTYPE] = "dtype",
        [TD_TYPE_DEVICE] = "Device",
        [TD_TYPE_INTS] = "int[]",
        [TD_TYPE_FLOATS] = "float[]",
    };
    parameter->optional = cut_suffix(word, "?");
    parameter->variadic = cut_suffix(word, "...");
    if (parameter->variadic)
        memcpy(word + strlen(word), "[]", sizeof "[]");
    char *mark = strstr(word, "?[");
    parameter->optional_items = mark != NULL;
    if (mark)
        memmove(mark, mark + 1, strlen(mark));
    if (strncmp(word, "int[", 4) == 0 && word[4] != ']') {
        parameter->length = strtoul(word + 4, NULL, 10);
        memcpy(word + 4, "]", sizeof "]");
    }
    for (size_t type = 0; type < TD_COUNT(names); type++)
        if (strcmp(word, names[type]) == 0) {
            parameter->type = (td_type)type;
            return true;
        }
    return false;
}

static bool parse_default(char *word, td_arg *value)
{
    char *end = word + strlen(word);
    if (strcmp(word, "None") == 0)
        *value = TD_NONE;
    else if (strcmp(word, "True") == 0 || strcmp(word, "False") == 0)
        *value = td_bool(word[0] == 'T');
    else if (strcmp(word, "[]") == 0)
        *value = td_ints(0, NULL);
    else if (word[0] == '\'' && cut_suffix(word + 1, "'"))
        *value = td_string_arg(word + 1);
    else if (word[strspn(word, "-0123456789")] == '\0')
        *value = td_int(strtoll(word, &end, 10));
    else
        *value = td_float(strtod(word, &end));
    return *end == '\0';
}

/* Reads "TYPE NAME" or "TYPE NAME=DEFAULT". */
static bool parse_parameter(char *text, td_parameter *parameter)
{
    char *type = strsep(&text, " ");
    parameter->name = strsep(&text, "=");
    parameter->has_default = text != NULL;
    if (!parameter->name || !parse_type(type, parameter))
        return false;
    if (!text)
        return true;
    if (!parse_default(text, &parameter->fallback))
        return false;
    parameter->optional |= parameter->fallback.kind == TD_ARG_NONE;
    return true;
}

static size_t count_results(const char *text)
{
    if (strchr(text, '['))
        return 0;
    size_t count = 1;
    for (; *text; text++)
        count += *text == ',';
    return count;
}

void td_schema_parse(const td_op *op, td_schema *schema)
{
    *schema = (td_schema){op, .words = td_strdup(op->schema), .positional = SIZE_MAX};
    char *arrow = strstr(schema->words, ") -> ");
    if (schema->words[0] != '(' || !arrow)
        malformed(op, op->schema);
    schema->result_count = count_results(arrow);
    *arrow = '\0';

    td_parameter parameters[TD_MAX_PARAMETERS] = {0};
    for (char *rest = schema->words + 1; rest && *rest;) {
        char *text = strsep(&rest, ",");
        text += *text == ' ';
        if (strcmp(text, "*") == 0) {
            schema->positional = TD_MIN(schema->positional, schema->count);
            continue;
        }
        if (schema->count == TD_MAX_PARAMETERS ||
            !parse_parameter(text, &parameters[schema->count++]))
            malformed(op, text);
        if (parameters[schema->count - 1].variadic)
            schema->positional = schema->count;
    }
    schema->positional = TD_MIN(schema->positional, schema->count);
    schema->parameters = TD_NEW_ARRAY(td_parameter, schema->count);
    memcpy(schema->parameters, parameters, schema->count * sizeof *parameters);
}

void td_schema_clear(td_schema *schema)
{
    free(schema->parameters);
    free(schema->words);
}
