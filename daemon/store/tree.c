#include "daemon/store/tree.h"

#include <string.h>

td_value *td_tree_add(td_value *to, const char *key, td_value item)
{
    /* The array is full whenever its count is a power of two. */
    size_t capacity = to->count;
    if ((capacity & (capacity - 1)) == 0)
        TD_RESERVE(to->items, capacity, TD_MAX(2 * to->count, 1));
    free(item.key);
    item.key = td_strdup(key);
    to->items[to->count] = item;
    return &to->items[to->count++];
}

const td_value *td_tree_find(const td_value *map, const char *key)
{
    for (size_t i = 0; map && map->kind == TD_VALUE_MAP && i < map->count; i++) {
        if (map->items[i].key && strcmp(map->items[i].key, key) == 0)
            return &map->items[i];
    }
    return NULL;
}

const td_value *td_tree_get(const td_value *map, const char *key, td_value_kind kind)
{
    const td_value *item = td_tree_find(map, key);
    return item && item->kind == kind ? item : NULL;
}

const char *td_tree_get_text(const td_value *map, const char *key)
{
    const td_value *item = td_tree_get(map, key, TD_VALUE_STRING);
    return item ? item->string : NULL;
}

bool td_tree_holds_only(const td_value *list, td_value_kind kind)
{
    if (!list || !td_value_has_items(list))
        return false;
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].kind != kind)
            return false;
    }
    return true;
}

td_value td_tree_text(const char *text)
{
    return text ? (td_value){.kind = TD_VALUE_STRING, .string = td_strdup(text)} : (td_value){0};
}
