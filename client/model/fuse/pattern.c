#include "client/model/fuse/pattern.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

#include "client/model/place/instructions.h"
#include "common/memory.h"

/* Patterns are the program's own, and their text bounds the recursion. */
// NOLINTBEGIN(misc-no-recursion)

/* ---- The text */

/* One operand of a call or a list. */
typedef struct pattern_item {
    const char *key, *text, *end;
    size_t key_length;
    char label;
} pattern_item;

static size_t name_length(const char *text)
{
    return strspn(text, "abcdefghijklmnopqrstuvwxyz_");
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return strncmp(text, word, length) == 0 && !word[length];
}

static bool ends_items(const char *text)
{
    return !*text || *text == ')' || *text == ']';
}

/* Also moves `*text` to the next one. */
static pattern_item read_item(const char **text)
{
    const char *at = *text;
    pattern_item item = {.key = at};
    if (at[name_length(at)] == '=')
        at += (item.key_length = name_length(at)) + 1;
    if (isupper((unsigned char)at[0]) && at[1] == ':')
        item.label = at[0], at += 2;
    item.text = at;
    for (size_t depth = 0; depth || (*at != ',' && !ends_items(at)); at++)
        depth = depth + (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
    item.end = at;
    *text = at + strspn(at, ", ");
    return item;
}

/* What follows a call's opening bracket, or NULL for an item that is no call. */
static const char *arguments_of(const pattern_item *item)
{
    const char *at = item->text + name_length(item->text);
    at += *at == '?';
    return *at == '(' ? at + 1 : NULL;
}

/* A text is put in `buffer`. */
static Td__Operand read_constant(const pattern_item *item, char buffer[static 32])
{
    Td__Operand constant = TD__OPERAND__INIT;
    if (*item->text == '\'') {
        snprintf(buffer, 32, "%.*s", (int)(item->end - item->text) - 2, item->text + 1);
        constant = (Td__Operand)TD_KEYWORD("", buffer);
    } else if (*item->text == 't' || *item->text == 'f') {
        constant = (Td__Operand)TD_OPERAND(boolean, BOOLEAN, *item->text == 't');
    } else if (*item->text != 'n') {
        constant = (Td__Operand)TD_INTEGER(strtoll(item->text, NULL, 10));
    }
    return constant;
}

/* ---- Matching */

/* An integer in a pattern also stands for that real number. */
static bool is_same(const Td__Operand *wanted, const Td__Operand *operand)
{
    if (wanted->kind_case == TD__OPERAND__KIND_INTEGER &&
        operand->kind_case == TD__OPERAND__KIND_REAL)
        return (double)wanted->integer == operand->real;
    if (wanted->kind_case != operand->kind_case)
        return false;
    switch (wanted->kind_case) {
    case TD__OPERAND__KIND_VALUE:
        return wanted->value == operand->value;
    case TD__OPERAND__KIND_BOOLEAN:
        return !wanted->boolean == !operand->boolean;
    case TD__OPERAND__KIND_INTEGER:
        return wanted->integer == operand->integer;
    case TD__OPERAND__KIND_TEXT:
        return strcmp(wanted->text, operand->text) == 0;
    default:
        return wanted->kind_case == TD__OPERAND__KIND__NOT_SET;
    }
}

static bool bind_variable(td_match *m, char letter, const Td__Operand *operand)
{
    if (TD_VARIABLE(m, letter))
        return is_same(TD_VARIABLE(m, letter), operand);
    TD_VARIABLE(m, letter) = operand;
    return operand->kind_case != TD__OPERAND__KIND_LIST &&
           operand->kind_case != TD__OPERAND__KIND_MAP;
}

/* The instruction that gives the operand, if it may become part of the outermost. */
static const Td__Instruction *inner_instruction(const td_match *m, const Td__Operand *operand)
{
    if (operand->kind_case != TD__OPERAND__KIND_VALUE || operand->value >= m->rewriter->count)
        return NULL;
    const td_value_use *use = &m->rewriter->uses[operand->value];
    const Td__Instruction *inner = use->producer, *outer = m->instructions[0];
    return inner && use->reads == 1 && !use->escapes && !inner->no_grad == !outer->no_grad &&
                   inner->condition == outer->condition && inner->block == outer->block
               ? inner
               : NULL;
}

static bool match_item(td_match *m, const pattern_item *item, Td__Operand **at, Td__Operand **end);

static bool match_items(td_match *m, const char *text, Td__Operand **at, Td__Operand **end)
{
    while (!ends_items(text)) {
        pattern_item item = read_item(&text);
        if (*item.text == '.') {
            m->rest = at, m->rest_end = end;
            return true;
        }
        if (at == end || !is_word(item.key, item.key_length, (*at)->key))
            return false;
        Td__Operand **next = td_operand_after(at, end);
        if (!match_item(m, &item, at, next))
            return false;
        at = next;
    }
    return at == end;
}

/* Changes the match only if it succeeds. */
static bool match_call(td_match *m, const pattern_item *item, const Td__Instruction *instruction)
{
    if (!instruction || !is_word(item->text, name_length(item->text), instruction->op) ||
        instruction->n_results != 1 || !instruction->n_operands)
        return false;
    Td__Operand **operands = instruction->operands;
    size_t count = instruction->n_operands;
    Td__Operand *swapped[] = {operands[count - 1], operands[0]};
    bool commutes = count == 2 && td_op_is_among(instruction, " add mul ");
    for (int order = 0; order <= commutes; order++, operands = swapped) {
        td_match attempt = *m;
        assert(attempt.count < TD_PATTERN_INSTRUCTIONS);
        attempt.instructions[attempt.count++] = instruction;
        if (match_items(&attempt, arguments_of(item), operands, operands + count)) {
            *m = attempt;
            return true;
        }
    }
    return false;
}

static bool match_item(td_match *m, const pattern_item *item, Td__Operand **at, Td__Operand **end)
{
    if (item->label && !bind_variable(m, item->label, *at))
        return false;
    const char *arguments = arguments_of(item);
    if (arguments) {
        if (match_call(m, item, inner_instruction(m, *at)))
            return true;
        bool optional = arguments[-2] == '?';
        pattern_item first = read_item(&arguments);
        return optional && match_item(m, &first, at, end);
    }
    if (*item->text == '[')
        return (*at)->kind_case == TD__OPERAND__KIND_LIST &&
               match_items(m, item->text + 1, at + 1, end);
    if (isupper((unsigned char)*item->text))
        return bind_variable(m, *item->text, *at);
    char buffer[32];
    Td__Operand constant = read_constant(item, buffer);
    return *item->text == '_' || is_same(&constant, *at);
}

bool td_pattern_match(const td_rewriter *r, const char *pattern, const Td__Instruction *instruction,
                      td_match *match)
{
    *match = (td_match){r};
    return match_call(match, &(pattern_item){.text = pattern}, instruction);
}

/* ---- Writing */

static char *text_in_pool(td_model *model, const char *text, size_t length)
{
    char *copy = td_pool_allocate(&model->pool, length + 1);
    copy[length] = '\0';
    return memcpy(copy, text, length);
}

static Td__Operand *add_operand(td_model *model, Td__Instruction *to, const Td__Operand *operand)
{
    Td__Operand *copy = td_pool_copy(&model->pool, operand, sizeof *operand);
    TD_MODEL_ADD(model, to, operands, copy);
    return copy;
}

static Td__Instruction *write_call(const td_match *m, const pattern_item *item, uint32_t module,
                                   uint32_t result);

/* Gives the number of items. */
static uint32_t write_items(const td_match *m, const char *text, Td__Instruction *to)
{
    td_model *model = m->rewriter->model;
    uint32_t count = 0;
    for (; !ends_items(text); count++) {
        pattern_item item = read_item(&text);
        Td__Operand *added = NULL;
        if (*item.text == '.') {
            for (Td__Operand **at = m->rest; at < m->rest_end; at++)
                add_operand(model, to, *at);
            continue;
        }
        if (arguments_of(&item)) {
            uint32_t value = td_model_new_value(m->rewriter->graph);
            Td__Instruction *inner = write_call(m, &item, to->module, value);
            TD_MODEL_ADD(model, m->rewriter->stage, instructions, inner);
            added = add_operand(model, to, &(Td__Operand)TD_VALUE(value));
        } else if (*item.text == '[') {
            added = add_operand(model, to, &(Td__Operand)TD_LIST(0));
            added->list = write_items(m, item.text + 1, to);
        } else if (isupper((unsigned char)*item.text)) {
            added = add_operand(model, to, TD_VARIABLE(m, *item.text));
        } else {
            Td__Operand constant = read_constant(&item, td_pool_allocate(&model->pool, 32));
            added = add_operand(model, to, &constant);
        }
        added->key = text_in_pool(model, item.key, item.key_length);
    }
    return count;
}

static Td__Instruction *write_call(const td_match *m, const pattern_item *item, uint32_t module,
                                   uint32_t result)
{
    td_model *model = m->rewriter->model;
    Td__Instruction *call = td_pool_copy(&model->pool, m->instructions[0], sizeof *call);
    call->op = text_in_pool(model, item->text, name_length(item->text));
    call->module = module;
    call->n_operands = call->n_results = 0;
    TD_MODEL_ADD(model, call, results, result);
    write_items(m, arguments_of(item), call);
    return call;
}

// NOLINTEND(misc-no-recursion)

Td__Instruction *td_pattern_write(const td_match *match, const char *replacement, uint32_t module)
{
    return write_call(match, &(pattern_item){.text = replacement}, module,
                      match->instructions[0]->results[0]);
}
