#include "client/model/import/importer.h"

#include <search.h>
#include <stdarg.h>
#include <string.h>

#include "common/memory.h"

enum {
    MAX_STEPS = 1 << 23, /* a node takes some twenty */
    MAX_TEXT = 400,
};

static const char *format_text(td_importer *im, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));

static const char *format_text(td_importer *im, const char *format, va_list args)
{
    char text[MAX_TEXT + 2];
    vsnprintf(text, sizeof(text), format, args);
    size_t length = strlen(text);
    if (length > MAX_TEXT) {
        for (length = MAX_TEXT; length > 0 && (text[length] & 0xc0) == 0x80;)
            length--;
        text[length] = '\0';
    }
    return td_pool_text(&im->pool, text);
}

const char *td_import_text(td_importer *im, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *text = format_text(im, format, args);
    va_end(args);
    return text;
}

void td_import_fail(td_importer *im, td_status status, const char *format, ...)
{
    if (im->status != TD_OK)
        return;
    va_list args;
    va_start(args, format);
    im->status = td_fail(im->err, status, "%s%s", status == TD_INVALID ? "damaged graph: " : "",
                         format_text(im, format, args));
    va_end(args);
}

void td_import_refuse(td_importer *im, const char *format, ...)
{
    if (im->refusal)
        return;
    va_list args;
    va_start(args, format);
    im->refusal = format_text(im, format, args);
    va_end(args);
}

bool td_import_spend(td_importer *im, size_t steps)
{
    im->steps += steps;
    if (im->steps > MAX_STEPS)
        td_import_fail(im, TD_LIMIT, "the graph is too large: it takes over %d steps to read",
                       MAX_STEPS);
    return im->status == TD_OK;
}

typedef struct name_entry {
    const char *name;
    void *pointer;
} name_entry;

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const name_entry *)a)->name, ((const name_entry *)b)->name);
}

static name_entry *find_entry(const td_name_table *table, const char *name)
{
    name_entry **found = tfind(&(name_entry){.name = name}, &table->root, compare_names);
    return found ? *found : NULL;
}

void **td_name_slot(td_importer *im, td_name_table *table, const char *name)
{
    name_entry *entry = find_entry(table, name);
    if (!entry) {
        entry = TD_POOL_NEW(&im->pool, name_entry);
        entry->name = name;
        if (!tsearch(entry, &table->root, compare_names))
            td_import_fail(im, TD_LIMIT, "no memory is left for the graph's names");
    }
    return &entry->pointer;
}

void *td_name_find(const td_name_table *table, const char *name)
{
    const name_entry *entry = find_entry(table, name);
    return entry ? entry->pointer : NULL;
}

static void leave_in_pool(void *entry)
{
    (void)entry;
}

void td_name_table_clear(td_name_table *table)
{
    tdestroy(TD_TAKE(table->root), leave_in_pool);
}

bool td_word_is_among(const char *word, const char *words)
{
    size_t length = strlen(word);
    for (const char *at = words; *at;) {
        size_t size = strcspn(at, " ");
        if (size == length && memcmp(at, word, size) == 0)
            return true;
        at += size + (at[size] == ' ');
    }
    return false;
}

td_term td_term_list(td_importer *im, size_t count)
{
    if (!td_import_spend(im, count))
        count = 0;
    return (td_term){
        .kind = TD_TERM_LIST, .items = TD_POOL_ARRAY(&im->pool, td_term, count), .count = count};
}

td_term td_import_new_value(td_importer *im)
{
    uint32_t value = td_model_new_value(im->graph);
    TD_RESERVE(im->has_gradient, im->gradient_capacity, (size_t)value + 1);
    im->has_gradient[value] = false;
    return TD_VALUE_TERM(value);
}

const td_model_value *td_term_shape(const td_importer *im, td_term term)
{
    const td_model_value *shape =
        term.kind == TD_TERM_VALUE ? &im->graph->values[term.value] : NULL;
    return shape && shape->known && shape->dtype != TD_NO_DTYPE ? shape : NULL;
}

void td_term_describe(td_importer *im, td_term term, td_model_value shape)
{
    if (term.kind != TD_TERM_VALUE || im->graph->values[term.value].known || !shape.known)
        return;
    im->graph->values[term.value] = shape;
    im->has_gradient[term.value] &= td_dtype_is_floating(shape.dtype);
}

static Td__Operand *new_operand(td_model *model, const td_term *term, bool keyed)
{
    static const Td__Operand__KindCase kinds[] = {
        [TD_TERM_NONE] = TD__OPERAND__KIND__NOT_SET, [TD_TERM_BOOL] = TD__OPERAND__KIND_BOOLEAN,
        [TD_TERM_INT] = TD__OPERAND__KIND_INTEGER,   [TD_TERM_REAL] = TD__OPERAND__KIND_REAL,
        [TD_TERM_TEXT] = TD__OPERAND__KIND_TEXT,     [TD_TERM_VALUE] = TD__OPERAND__KIND_VALUE,
        [TD_TERM_SEED] = TD__OPERAND__KIND_SEED,     [TD_TERM_LIST] = TD__OPERAND__KIND_LIST,
        [TD_TERM_MAP] = TD__OPERAND__KIND_MAP,
    };
    Td__Operand *operand = TD_MODEL_NEW(model, Td__Operand, td__operand);
    operand->kind_case = kinds[term->kind];
    if (keyed && term->key)
        operand->key = td_pool_text(&model->pool, term->key);
    switch (term->kind) {
    case TD_TERM_NONE:
        break;
    case TD_TERM_BOOL:
        operand->boolean = term->integer != 0;
        break;
    case TD_TERM_INT:
        operand->integer = term->integer;
        break;
    case TD_TERM_REAL:
        operand->real = term->real;
        break;
    case TD_TERM_TEXT:
        operand->text = td_pool_text(&model->pool, term->text);
        break;
    case TD_TERM_VALUE:
    case TD_TERM_SEED:
        operand->value = term->value;
        break;
    case TD_TERM_LIST:
    case TD_TERM_MAP:
        operand->list = (uint32_t)term->count;
        break;
    }
    return operand;
}

static void add_operands(td_importer *im, const td_term *terms, size_t count, bool keyed,
                         Td__Operand ***field, size_t *field_count)
{
    for (size_t i = 0; i < count; i++) {
        const td_term *term = &terms[i];
        if (!td_import_spend(im, 1 + (term->kind == TD_TERM_TEXT ? strlen(term->text) / 64 : 0)))
            return;
        *field = td_model_grow(im->model, *field, *field_count, sizeof(Td__Operand *));
        (*field)[(*field_count)++] = new_operand(im->model, term, keyed);
        if (term->kind == TD_TERM_LIST || term->kind == TD_TERM_MAP)
            add_operands(im, term->items, term->count, term->kind == TD_TERM_MAP, field,
                         field_count);
    }
}

void td_import_operands(td_importer *im, const td_term *terms, size_t count, Td__Operand ***field,
                        size_t *field_count)
{
    add_operands(im, terms, count, true, field, field_count);
}

static bool passes_gradient(const td_importer *im, const Td__Instruction *instruction)
{
    if (instruction->no_grad || strcmp(instruction->op, "detach") == 0)
        return false;
    for (size_t i = 0; i < instruction->n_operands; i++) {
        const Td__Operand *operand = instruction->operands[i];
        if (operand->kind_case == TD__OPERAND__KIND_VALUE && im->has_gradient[operand->value])
            return true;
    }
    return false;
}

td_term td_emit(td_importer *im, const char *op, const td_term *operands, size_t count,
                size_t results)
{
    td_term made = td_term_list(im, results);
    if (td_import_stopped(im))
        return TD_NO_TERM;
    Td__Instruction *instruction = TD_MODEL_NEW(im->model, Td__Instruction, td__instruction);
    instruction->op = td_pool_text(&im->model->pool, op);
    instruction->module = im->region.module;
    instruction->condition = im->region.condition;
    instruction->no_grad = im->region.no_grad;
    td_import_operands(im, operands, count, &instruction->operands, &instruction->n_operands);
    bool gradient = passes_gradient(im, instruction) && !td_word_is_among(op, "$size $numel $item");
    for (size_t i = 0; i < results; i++) {
        made.items[i] = td_import_new_value(im);
        im->has_gradient[made.items[i].value] = gradient;
        TD_MODEL_ADD(im->model, instruction, results, made.items[i].value);
    }
    TD_MODEL_ADD(im->model, im->stage, instructions, instruction);
    return results == 1 ? made.items[0] : made;
}

void td_emit_require(td_importer *im, const td_term *operands, size_t count)
{
    if (count > 0 && (operands[0].kind != TD_TERM_BOOL || !operands[0].integer))
        td_emit(im, "$require", operands, count, 0);
}

td_term td_emit_cast(td_importer *im, td_term tensor, td_dtype dtype)
{
    const td_model_value *known = td_term_shape(im, tensor);
    td_model_value shape = known ? *known : (td_model_value){0};
    if (shape.dtype == dtype)
        return tensor;
    tensor.key = NULL;
    td_term cast = td_emit(im, "to", TD_TERMS(tensor, TD_TEXT_TERM(td_dtype_name(dtype))), 1);
    shape.dtype = dtype;
    td_term_describe(im, cast, shape);
    return cast;
}
