#include "daemon/store/literals.h"

typedef struct layout {
    size_t rank;
    int64_t shape[TD_MAX_RANK];
    td_value_kind widest;
} layout;

static bool is_number(const td_value *value)
{
    return value->kind >= TD_VALUE_BOOL && value->kind <= TD_VALUE_FLOAT;
}

static bool fits(layout *l, const td_value *value, size_t dim)
{
    if (dim == l->rank) {
        l->widest = TD_MAX(l->widest, value->kind);
        return is_number(value);
    }
    bool good = value->kind == TD_VALUE_LIST && (int64_t)value->count == l->shape[dim];
    for (size_t i = 0; good && i < value->count; i++)
        good = fits(l, &value->items[i], dim + 1);
    return good;
}

static void store(const td_value *value, const td_tensor *literal, size_t *next)
{
    if (value->kind == TD_VALUE_LIST) {
        for (size_t i = 0; i < value->count; i++)
            store(&value->items[i], literal, next);
        return;
    }
    int64_t integer = value->kind == TD_VALUE_BOOL ? value->boolean : value->integer;
    if (literal->dtype == TD_BOOL)
        ((uint8_t *)literal->data)[(*next)++] = value->boolean;
    else if (literal->dtype == TD_INT64)
        ((int64_t *)literal->data)[(*next)++] = integer;
    else
        ((double *)literal->data)[(*next)++] =
            value->kind == TD_VALUE_FLOAT ? value->real : (double)integer;
}

static td_status pack(td_runtime *runtime, td_value *value, size_t least_rank, td_error *err)
{
    layout l = {0};
    const td_value *first = value;
    for (; first->kind == TD_VALUE_LIST; first = first->items) {
        if (l.rank == TD_MAX_RANK)
            return td_fail(err, TD_LIMIT, "lists are nested more than %d deep", TD_MAX_RANK);
        l.shape[l.rank++] = (int64_t)first->count;
        if (first->count == 0)
            break;
    }
    if (l.rank < least_rank || (first->kind != TD_VALUE_LIST && !is_number(first)))
        return TD_OK;
    if (!fits(&l, value, 0))
        return td_fail(err, TD_INVALID, "the lists start like numbers of shape %s, but are not",
                       td_shape_text(l.rank, l.shape).text);
    td_dtype dtype = l.widest == TD_VALUE_BOOL  ? TD_BOOL
                     : l.widest == TD_VALUE_INT ? TD_INT64
                                                : TD_FLOAT64;
    td_tensor *literal = NULL;
    TD_TRY(td_tensor_new(runtime, dtype, l.rank, l.shape, TD_HOST, &literal, err));
    store(value, literal, &(size_t){0});
    char *key = TD_TAKE(value->key);
    td_value_clear(value);
    *value = (td_value){TD_VALUE_LITERAL, .key = key, .tensor = literal};
    return TD_OK;
}

td_status td_literals_pack(td_runtime *runtime, td_value *arguments, bool flat, td_error *err)
{
    for (size_t i = 0; i < arguments->count; i++) {
        if (arguments->items[i].kind == TD_VALUE_LIST)
            TD_TRY(pack(runtime, &arguments->items[i], flat ? 1 : 2, err));
    }
    return TD_OK;
}
