/* Building and reading nested lists and maps of values. Any thread. */
#pragma once

#include "daemon/ops/value.h"

#define TD_EMPTY_LIST ((td_value){.kind = TD_VALUE_LIST})
#define TD_EMPTY_MAP ((td_value){.kind = TD_VALUE_MAP})

/* Appends `item`, which it takes, to a list or a map that only this function has added to. `key` is
 * NULL for a list. The item's place is good until the next addition. */
td_value *td_tree_add(td_value *to, const char *key, td_value item);

/* A map's item, or NULL. The second gives NULL also for an item of another kind. */
const td_value *td_tree_find(const td_value *map, const char *key);
const td_value *td_tree_get(const td_value *map, const char *key, td_value_kind kind);

/* A map's text, or NULL. */
const char *td_tree_get_text(const td_value *map, const char *key);

/* Whether it is a list or a map, and not NULL, whose items are all of that kind. */
bool td_tree_holds_only(const td_value *list, td_value_kind kind);

/* `none` for NULL. */
td_value td_tree_text(const char *text);

static inline td_value td_tree_integer(int64_t integer)
{
    return (td_value){.kind = TD_VALUE_INT, .integer = integer};
}

static inline td_value td_tree_boolean(bool boolean)
{
    return (td_value){.kind = TD_VALUE_BOOL, .boolean = boolean};
}
