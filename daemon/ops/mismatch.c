/* The messages for arguments that fit no overload. */
#include <inttypes.h>
#include <string.h>

#include "common/suggest.h"
#include "daemon/ops/bind.h"
#include "daemon/ops/tape.h"

static const char *describe_type(const td_parameter *parameter)
{
    switch (parameter->type) {
    case TD_TYPE_OPERAND:
        return "a tensor or a number";
    case TD_TYPE_TENSORS:
        return parameter->optional_items ? "a list of tensors and nulls" : "a list of tensors";
    case TD_TYPE_SCALAR:
    case TD_TYPE_FLOAT:
        return "a number";
    case TD_TYPE_INT:
        return "an integer";
    case TD_TYPE_BOOL:
        return "true or false";
    case TD_TYPE_STRING:
        return "a string";
    case TD_TYPE_DTYPE:
        return "a dtype";
    case TD_TYPE_DEVICE:
        return "cpu, cuda or cuda:N";
    case TD_TYPE_INTS:
        return "integers";
    case TD_TYPE_FLOATS:
        return "a list of numbers";
    default:
        return "a tensor";
    }
}

static bool has_null(const td_arg *list)
{
    bool found = list->kind == TD_ARG_SOME_INTS;
    for (size_t i = 0; list->kind == TD_ARG_TENSORS && i < list->count; i++)
        found |= !list->tensors[i];
    return found;
}

static char *describe_arg(const td_scope *s, const td_arg *arg)
{
    switch (arg->kind) {
    case TD_ARG_NONE:
        return td_strdup("null");
    case TD_ARG_BOOL:
        return td_strdup(arg->integer ? "true" : "false");
    case TD_ARG_INT:
        return td_format("%" PRId64, arg->integer);
    case TD_ARG_FLOAT:
        return td_format("the float %g", arg->real);
    case TD_ARG_STRING:
        return td_format("'%.*s'", (int)TD_MIN(strcspn(arg->string, "\r\n"), 60), arg->string);
    case TD_ARG_TENSOR:
        if (arg->tensor->role == TD_ROLE_LITERAL)
            return td_format("a list of %s with shape %s",
                             arg->tensor->dtype == TD_INT64  ? "integers"
                             : arg->tensor->dtype == TD_BOOL ? "bools"
                                                             : "floats",
                             TD_SHAPE(arg->tensor));
        return td_format("a tensor of %s with shape %s%s", td_dtype_name(arg->tensor->dtype),
                         TD_SHAPE(arg->tensor),
                         td_tape_tracks(s->tape, arg->tensor) ? " that requires grad" : "");
    case TD_ARG_DTYPE:
        return td_strdup(td_dtype_name(arg->dtype));
    case TD_ARG_DEVICE:
        return td_strdup(td_device_text(arg->device).text);
    default:
        if (has_null(arg))
            return td_format("a list of %zu with a null", arg->count);
        return td_format("a list of %zu %s", arg->count,
                         arg->kind == TD_ARG_TENSORS ? "tensors" : "numbers");
    }
}

static char *wrong_type(const td_scope *s, const td_parameter *parameter, const td_arg *arg)
{
    TD_AUTO_FREE char *given = describe_arg(s, arg);
    if (parameter->length)
        return td_format("%s must be 1 or %zu integers, not %s", parameter->name, parameter->length,
                         given);
    td_suggestion suggestion = {.typed = arg->kind == TD_ARG_STRING ? arg->string : ""};
    if (parameter->type == TD_TYPE_DTYPE && arg->kind == TD_ARG_STRING)
        for (int dtype = TD_NO_DTYPE + 1; dtype < TD_DTYPE_END; dtype++)
            td_suggestion_offer(&suggestion, td_dtype_name((td_dtype)dtype));
    return td_format("%s must be %s, not %s%s", parameter->name, describe_type(parameter), given,
                     td_suggestion_hint(&suggestion));
}

static char *unknown_key(const td_op_entry *entry, const char *key)
{
    td_suggestion suggestion = {.typed = key};
    for (size_t i = 0; i < entry->overload_count; i++)
        for (size_t j = 0; j < entry->overloads[i].count; j++) {
            const char *name = entry->overloads[i].parameters[j].name;
            if (strcmp(name, key) == 0)
                return td_format("%s does not go with the other arguments", key);
            td_suggestion_offer(&suggestion, name);
        }
    return td_format("unknown keyword '%.60s'%s", key, td_suggestion_hint(&suggestion));
}

/* Keywords that PyTorch has and we never will. */
static const char *reason_to_refuse(const char *key)
{
    static const char *const reasons[][2] = {
        {"out", "tensors are immutable"},
        {"inplace", "tensors are immutable"},
        {"generator", "give a seed"},
        {"requires_grad", "it is an option of the call"},
        {"layout", "tensors are dense"},
        {"memory_format", "results are row-major"},
        {"pin_memory", "the worker manages its memory"},
    };
    for (size_t i = 0; i < TD_COUNT(reasons); i++)
        if (strcmp(key, reasons[i][0]) == 0)
            return reasons[i][1];
    return NULL;
}

static char *describe_mismatch(const td_scope *s, const td_op_entry *entry, const td_mismatch *m)
{
    switch (m->kind) {
    case TD_TOO_MANY:
        return td_strdup("too many positional arguments");
    case TD_UNKNOWN_KEY:
        return unknown_key(entry, m->arg->key);
    case TD_REPEATED:
        return td_format("%s is given twice", m->parameter->name);
    case TD_WRONG_TYPE:
        return wrong_type(s, m->parameter, m->arg);
    default:
        return td_format("%s is missing", m->parameter->name);
    }
}

void td_mismatch_report(td_scope *s, const td_op_entry *entry, const td_mismatch *mismatch)
{
    const char *reason =
        mismatch->kind == TD_UNKNOWN_KEY ? reason_to_refuse(mismatch->arg->key) : NULL;
    if (reason) {
        td_scope_fail(s, TD_UNSUPPORTED, "%s is not supported: %s", mismatch->arg->key, reason);
        return;
    }
    TD_AUTO_FREE char *usage = td_strdup("");
    for (size_t i = 0; i < entry->overload_count; i++) {
        const char *schema = entry->op[i].schema;
        TD_AUTO_FREE char *earlier = usage;
        usage = td_format("%s%s%s%.*s", earlier, i ? " or " : "", entry->name,
                          (int)(strstr(schema, " -> ") - schema), schema);
    }
    TD_AUTO_FREE char *problem = describe_mismatch(s, entry, mismatch);
    bool asks = problem[strlen(problem) - 1] == '?';
    td_scope_fail(s, TD_INVALID, "%s%s usage: %s", problem, asks ? "" : ";", usage);
}
