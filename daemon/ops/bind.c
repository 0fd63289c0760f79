#include "daemon/ops/bind.h"

#include <string.h>

#include "daemon/ops/compose.h"
#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/tape.h"

/* One attempt to fit the arguments to an overload. */
typedef struct fitting {
    td_scope *s;
    const td_arg *args, *end;
    /* The second round lets a number be a tensor, and a tensor of one element a number. */
    bool loose;
    const td_arg *given[TD_MAX_PARAMETERS];
    size_t spread; /* how many positional arguments a variadic parameter took */
} fitting;

static bool is_literal_list(const td_arg *arg, bool floats)
{
    if (arg->kind == TD_ARG_TENSORS)
        return arg->count == 0;
    const td_tensor *list = arg->tensor;
    return arg->kind == TD_ARG_TENSOR && list->role == TD_ROLE_LITERAL && list->rank == 1 &&
           list->count <= TD_MAX_RESULTS &&
           (list->count == 0 || list->dtype == TD_INT64 || (floats && list->dtype == TD_FLOAT64));
}

/* A variable is refused, because as a number it would lose its gradient. */
static bool holds_number(const fitting *f, const td_arg *arg)
{
    const td_tensor *tensor = arg->tensor;
    return f->loose && arg->kind == TD_ARG_TENSOR && tensor->count == 1 && tensor->storage &&
           tensor->role != TD_ROLE_LITERAL && tensor->device.type == TD_CPU &&
           !td_tape_tracks(f->s->tape, tensor);
}

static bool accepts_int(const fitting *f, const td_arg *arg)
{
    return arg->kind == TD_ARG_INT ||
           (holds_number(f, arg) && td_item(arg->tensor).kind == TD_ARG_INT);
}

static bool accepts_ints(const fitting *f, const td_parameter *parameter, const td_arg *arg)
{
    if (arg->kind == TD_ARG_SOME_INTS)
        return parameter->optional_items && arg->count == parameter->length;
    if (arg->kind != TD_ARG_INTS && !is_literal_list(arg, false))
        return accepts_int(f, arg);
    size_t count = arg->kind == TD_ARG_TENSOR ? (size_t)arg->tensor->count : arg->count;
    return parameter->length == 0 || count <= 1 || count == parameter->length;
}

/* Nested numbers could be one tensor of indices or several, so they are refused. */
static bool accepts_tensors(const td_parameter *parameter, const td_arg *arg)
{
    if (arg->kind == TD_ARG_TENSOR)
        return !parameter->optional_items || arg->tensor->role != TD_ROLE_LITERAL;
    bool fits = arg->kind == TD_ARG_TENSORS;
    for (size_t i = 0; fits && i < arg->count; i++)
        fits = arg->tensors[i] || parameter->optional_items;
    return fits;
}

static bool accepts(const fitting *f, const td_parameter *parameter, const td_arg *arg)
{
    bool is_string = arg->kind == TD_ARG_STRING;
    if (arg->kind == TD_ARG_NONE)
        return parameter->optional;
    switch (parameter->type) {
    case TD_TYPE_TENSORS:
        return accepts_tensors(parameter, arg);
    case TD_TYPE_SCALAR:
    case TD_TYPE_FLOAT:
        return td_arg_is_number(arg) || holds_number(f, arg);
    case TD_TYPE_INT:
        return accepts_int(f, arg);
    case TD_TYPE_BOOL:
        return arg->kind == TD_ARG_BOOL;
    case TD_TYPE_STRING:
        return is_string;
    case TD_TYPE_DTYPE:
        return arg->kind == TD_ARG_DTYPE || (is_string && td_dtype_find(arg->string));
    case TD_TYPE_DEVICE:
        return arg->kind == TD_ARG_DEVICE || (is_string && (strncmp(arg->string, "cpu", 3) == 0 ||
                                                            strncmp(arg->string, "cuda", 4) == 0));
    case TD_TYPE_INTS:
        return accepts_ints(f, parameter, arg);
    case TD_TYPE_FLOATS:
        return arg->kind == TD_ARG_FLOATS || td_arg_is_number(arg) || is_literal_list(arg, true);
    default:
        return arg->kind == TD_ARG_TENSOR ||
               (td_arg_is_number(arg) && (f->loose || parameter->type == TD_TYPE_OPERAND));
    }
}

/* Whether it is of the parameter's own type, and so needs neither a closer look nor converting.
 * Most arguments of compositions and programs are. */
static inline bool is_exact(const td_parameter *parameter, const td_arg *arg)
{
    static const unsigned types[TD_ARG_SOME_INTS + 1] = {
        [TD_ARG_BOOL] = 1U << TD_TYPE_BOOL | 1U << TD_TYPE_SCALAR,
        [TD_ARG_INT] = 1U << TD_TYPE_INT | 1U << TD_TYPE_SCALAR,
        [TD_ARG_FLOAT] = 1U << TD_TYPE_FLOAT | 1U << TD_TYPE_SCALAR,
        [TD_ARG_STRING] = 1U << TD_TYPE_STRING,
        [TD_ARG_DTYPE] = 1U << TD_TYPE_DTYPE,
        [TD_ARG_DEVICE] = 1U << TD_TYPE_DEVICE,
        [TD_ARG_TENSOR] = 1U << TD_TYPE_TENSOR | 1U << TD_TYPE_LONG_TENSOR |
                          1U << TD_TYPE_BOOL_TENSOR | 1U << TD_TYPE_OPERAND,
        [TD_ARG_INTS] = 1U << TD_TYPE_INTS,
    };
    if (arg->kind == TD_ARG_NONE)
        return parameter->optional;
    if (arg->kind == TD_ARG_BOOL && arg->integer && strcmp(parameter->name, "inplace") == 0)
        return false;
    return (types[arg->kind] >> parameter->type & 1) && parameter->length == 0;
}

static size_t index_of(const td_schema *schema, const char *name)
{
    size_t index = 0;
    while (index < schema->count && strcmp(schema->parameters[index].name, name) != 0)
        index++;
    return index;
}

/* Gives `schema->count` for an unknown keyword. */
static size_t find_keyword(const td_schema *schema, const char *key)
{
    /* NumPy's names, which PyTorch takes too. */
    static const char *const aliases[][2] = {
        {"axis", "dim"}, {"keepdims", "keepdim"}, {"x", "input"},
        {"a", "input"},  {"x1", "input"},         {"x2", "other"},
    };
    size_t index = index_of(schema, key);
    for (size_t i = 0; i < TD_COUNT(aliases) && index == schema->count; i++)
        if (strcmp(key, aliases[i][0]) == 0)
            index = index_of(schema, aliases[i][1]);
    return index;
}

/* `out=null` and `inplace=false` ask for what happens anyway. */
static bool asks_nothing(const td_arg *arg)
{
    return (strcmp(arg->key, "out") == 0 && arg->kind == TD_ARG_NONE) ||
           (strcmp(arg->key, "inplace") == 0 && arg->kind == TD_ARG_BOOL && !arg->integer);
}

static bool is_single(const fitting *f, const td_parameter *parameter, const td_arg *arg)
{
    return parameter->type == TD_TYPE_INTS ? accepts_int(f, arg) : arg->kind == TD_ARG_TENSOR;
}

static bool refuse(td_mismatch *mismatch, int kind, const td_parameter *parameter)
{
    mismatch->kind = kind;
    mismatch->parameter = parameter;
    return false;
}

static bool place(fitting *f, const td_arg *arg, size_t index, td_mismatch *mismatch)
{
    const td_parameter *parameter = &mismatch->schema->parameters[index];
    if (f->given[index] && parameter->variadic && !arg->key && !f->given[index]->key) {
        if (!is_single(f, parameter, f->given[index]))
            return refuse(mismatch, TD_TOO_MANY, NULL);
        f->spread = TD_MAX(f->spread, 1) + 1;
        return is_single(f, parameter, arg) || refuse(mismatch, TD_WRONG_TYPE, parameter);
    }
    if (f->given[index])
        return refuse(mismatch, TD_REPEATED, parameter);
    f->given[index] = arg;
    return accepts(f, parameter, arg) || refuse(mismatch, TD_WRONG_TYPE, parameter);
}

static bool fit(fitting *f, const td_schema *schema, td_mismatch *mismatch)
{
    memset((void *)f->given, 0, sizeof f->given);
    f->spread = 0;
    *mismatch = (td_mismatch){.schema = schema};
    size_t position = 0;
    for (const td_arg *arg = f->args; arg < f->end; arg++, mismatch->progress++) {
        mismatch->arg = arg;
        size_t index = arg->key ? find_keyword(schema, arg->key) : position;
        if (arg->key && index == schema->count) {
            if (asks_nothing(arg))
                continue;
            return refuse(mismatch, TD_UNKNOWN_KEY, NULL);
        }
        if (!arg->key && position == schema->positional)
            return refuse(mismatch, TD_TOO_MANY, NULL);
        if (!place(f, arg, index, mismatch))
            return false;
        position += !arg->key && !schema->parameters[index].variadic;
    }
    for (size_t i = 0; i < schema->count; i++)
        if (!f->given[i] && !schema->parameters[i].has_default)
            return refuse(mismatch, TD_MISSING, &schema->parameters[i]);
    return true;
}

static td_arg as_number(const td_arg *arg)
{
    return arg->kind == TD_ARG_TENSOR ? td_item(arg->tensor) : *arg;
}

static td_arg gather_spread(const fitting *f, const td_parameter *parameter, const td_arg *arg)
{
    int64_t *ints = td_scope_allocate(f->s, f->spread, sizeof *ints);
    td_tensor **tensors = td_scope_allocate(f->s, f->spread, sizeof(td_tensor *));
    for (size_t i = 0; i < f->spread; arg++) {
        if (arg->key)
            continue;
        if (parameter->type == TD_TYPE_INTS)
            ints[i++] = as_number(arg).integer;
        else
            tensors[i++] = arg->tensor;
    }
    return parameter->type == TD_TYPE_INTS ? td_ints(f->spread, ints)
                                           : td_tensors(f->spread, tensors);
}

static td_arg as_ints(td_scope *s, const td_parameter *parameter, const td_arg *arg)
{
    td_arg list = *arg;
    if (is_literal_list(arg, false))
        list = arg->kind == TD_ARG_TENSOR ? td_ints((size_t)arg->tensor->count, arg->tensor->data)
                                          : td_ints(0, NULL);
    if (list.kind == TD_ARG_SOME_INTS || (list.kind == TD_ARG_INTS && list.count != 1))
        return list;
    size_t count = TD_MAX(parameter->length, 1);
    int64_t *ints = td_scope_allocate(s, count, sizeof *ints);
    for (size_t i = 0; i < count; i++)
        ints[i] = list.kind == TD_ARG_INTS ? list.ints[0] : as_number(arg).integer;
    return td_ints(count, ints);
}

static td_arg as_floats(td_scope *s, const td_arg *arg)
{
    if (arg->kind == TD_ARG_FLOATS)
        return *arg;
    size_t count = arg->kind == TD_ARG_TENSOR ? (size_t)arg->tensor->count : td_arg_is_number(arg);
    double *reals = td_scope_allocate(s, count, sizeof *reals);
    if (arg->kind == TD_ARG_TENSOR)
        td_convert((int64_t)count, reals, TD_FLOAT64, 1, arg->tensor->data, arg->tensor->dtype, 1);
    else if (count)
        reals[0] = arg->real;
    return (td_arg){TD_ARG_FLOATS, .count = count, .reals = reals};
}

static td_arg as_tensors(td_scope *s, const td_arg *arg)
{
    if (arg->kind == TD_ARG_TENSORS)
        return *arg;
    td_tensor **one = td_scope_allocate(s, 1, sizeof(td_tensor *));
    *one = arg->tensor;
    return td_tensors(1, one);
}

static td_arg as_device(td_scope *s, const td_arg *arg)
{
    td_device device = TD_HOST;
    if (arg->kind == TD_ARG_DEVICE)
        return *arg;
    if (!td_failed(s))
        td_scope_note(s, td_device_find(s->runtime, arg->string, &device, s->err));
    return td_device_arg(device);
}

static td_arg as_tensor(const fitting *f, const td_parameter *parameter, const td_arg *arg,
                        td_dtype dtype)
{
    if (arg->kind == TD_ARG_TENSOR)
        return *arg;
    bool weak = parameter->type == TD_TYPE_OPERAND;
    bool beside_tensor = false;
    for (const td_arg *other = f->args; other < f->end; other++)
        beside_tensor |= other->kind == TD_ARG_TENSOR;
    td_tensor *number = td_number(f->s, *arg);
    if (dtype != TD_NO_DTYPE && !(weak && beside_tensor))
        number->role = TD_ROLE_LITERAL;
    else if (!weak && arg->kind == TD_ARG_FLOAT)
        number = td_cast(f->s, number, TD_FLOAT32);
    else if (!weak)
        number->role = TD_ROLE_PLAIN;
    return td_tensor_arg(number);
}

static td_arg coerce(const fitting *f, const td_parameter *parameter, const td_arg *arg,
                     td_dtype dtype)
{
    if (arg->kind == TD_ARG_NONE)
        return TD_NONE;
    if (parameter->variadic && f->spread > 0)
        return gather_spread(f, parameter, arg);
    switch (parameter->type) {
    case TD_TYPE_TENSORS:
        return as_tensors(f->s, arg);
    case TD_TYPE_SCALAR:
    case TD_TYPE_INT:
        return as_number(arg);
    case TD_TYPE_FLOAT:
        return td_float(as_number(arg).real);
    case TD_TYPE_BOOL:
        if (arg->integer && strcmp(parameter->name, "inplace") == 0)
            td_scope_fail(f->s, TD_UNSUPPORTED, "inplace is not supported: tensors are immutable");
        return *arg;
    case TD_TYPE_STRING:
        return *arg;
    case TD_TYPE_DTYPE:
        return arg->kind == TD_ARG_DTYPE ? *arg : td_dtype_arg(td_dtype_find(arg->string));
    case TD_TYPE_DEVICE:
        return as_device(f->s, arg);
    case TD_TYPE_INTS:
        return as_ints(f->s, parameter, arg);
    case TD_TYPE_FLOATS:
        return as_floats(f->s, arg);
    default:
        return as_tensor(f, parameter, arg, dtype);
    }
}

/* Of several mismatches, the one that got furthest is most likely the overload that was meant. */
static const td_schema *pick_overload(fitting *f, const td_op_entry *entry)
{
    td_mismatch best = {0};
    for (int round = entry->overload_count == 1; round < 2; round++) {
        f->loose = round == 1;
        for (size_t i = 0; i < entry->overload_count; i++) {
            td_mismatch mismatch;
            if (fit(f, &entry->overloads[i], &mismatch))
                return &entry->overloads[i];
            if (f->loose && (!best.schema || mismatch.progress > best.progress ||
                             (mismatch.progress == best.progress && best.kind == TD_TOO_MANY)))
                best = mismatch;
        }
    }
    td_mismatch_report(f->s, entry, &best);
    return NULL;
}

/* Binds the usual call, whose arguments come by position and are all exact. */
static bool bind_exactly(const td_schema *schema, size_t count, const td_arg *args, td_arg *bound)
{
    if (count > schema->positional)
        return false;
    for (size_t i = 0; i < schema->count; i++) {
        const td_parameter *parameter = &schema->parameters[i];
        const td_arg *arg = i < count ? &args[i] : &parameter->fallback;
        bool in_place = i < count ? !arg->key && (!parameter->variadic || i + 1 == count)
                                  : parameter->has_default;
        if (!in_place || !is_exact(parameter, arg))
            return false;
        bound[i] = *arg;
    }
    return true;
}

const td_schema *td_bind(td_scope *s, const td_op_entry *entry, size_t count, const td_arg *args,
                         td_dtype dtype, td_arg bound[TD_MAX_PARAMETERS])
{
    if (bind_exactly(entry->overloads, count, args, bound))
        return td_failed(s) ? NULL : entry->overloads;
    fitting f = {s, args, args + count};
    const td_schema *schema = pick_overload(&f, entry);
    for (size_t i = 0; schema && i < schema->count; i++) {
        const td_parameter *parameter = &schema->parameters[i];
        const td_arg *arg = f.given[i] ? f.given[i] : &parameter->fallback;
        if (is_exact(parameter, arg))
            bound[i] = *arg;
        else
            bound[i] = coerce(&f, parameter, arg, dtype);
        bound[i].key = NULL;
    }
    return td_failed(s) ? NULL : schema;
}
