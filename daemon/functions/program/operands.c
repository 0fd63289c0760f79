#include "daemon/functions/program/operands.h"

enum {
    MAX_DEPTH = 32
};

static bool has_items(const Td__Operand *operand)
{
    return operand->kind_case == TD__OPERAND__KIND_LIST ||
           operand->kind_case == TD__OPERAND__KIND_MAP;
}

bool td_operands_are_sound(Td__Operand *const *operands, size_t count, size_t *outermost)
{
    struct {
        uint32_t left;
        bool is_map;
    } open[MAX_DEPTH];
    size_t depth = 0;
    *outermost = 0;
    for (size_t i = 0; i < count; i++) {
        const Td__Operand *operand = operands[i];
        if (operand->base.n_unknown_fields || (depth && !open[depth - 1].is_map && *operand->key))
            return false;
        if (depth)
            open[depth - 1].left--;
        else
            ++*outermost;
        if (has_items(operand)) {
            if (depth == MAX_DEPTH)
                return false;
            open[depth].left = operand->list;
            open[depth++].is_map = operand->kind_case == TD__OPERAND__KIND_MAP;
        }
        while (depth && !open[depth - 1].left)
            depth--;
    }
    return depth == 0;
}

typedef struct viewer {
    Td__Operand *const *next;
    td_operand_reader *read;
    void *self;
    td_value *free_end; /* the items of lists are taken from the end of the space */
} viewer;

// NOLINTNEXTLINE(misc-no-recursion): operands are of bounded depth
static void view(viewer *v, bool in_map, td_value *value)
{
    const Td__Operand *operand = *v->next++;
    bool is_map = operand->kind_case == TD__OPERAND__KIND_MAP;
    switch (operand->kind_case) {
    case TD__OPERAND__KIND_VALUE:
    case TD__OPERAND__KIND_SEED:
        *value = v->read(v->self, operand);
        break;
    case TD__OPERAND__KIND_BOOLEAN:
        *value = (td_value){TD_VALUE_BOOL, .boolean = operand->boolean};
        break;
    case TD__OPERAND__KIND_INTEGER:
        *value = (td_value){TD_VALUE_INT, .integer = operand->integer};
        break;
    case TD__OPERAND__KIND_REAL:
        *value = (td_value){TD_VALUE_FLOAT, .real = operand->real};
        break;
    case TD__OPERAND__KIND_TEXT:
        *value = (td_value){TD_VALUE_STRING, .string = operand->text};
        break;
    case TD__OPERAND__KIND_LIST:
    case TD__OPERAND__KIND_MAP:
        v->free_end -= operand->list;
        *value = (td_value){is_map ? TD_VALUE_MAP : TD_VALUE_LIST, .items = v->free_end};
        while (value->count < operand->list)
            view(v, is_map, &value->items[value->count++]);
        break;
    default:
        *value = (td_value){0};
        break;
    }
    value->key = in_map || *operand->key ? operand->key : NULL;
}

td_value td_operands_view(Td__Operand *const *operands, size_t count, td_operand_reader *read,
                          void *self, td_value *space)
{
    viewer v = {operands, read, self, space + count};
    td_value list = {TD_VALUE_LIST, .items = space};
    while (count && v.next < operands + count)
        view(&v, false, &list.items[list.count++]);
    return list;
}
