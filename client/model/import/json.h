/* A JSON text as a tree in a pool. Every accessor takes NULL, and takes a wrong kind for none. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "common/pool.h"

typedef enum td_json_kind {
    TD_JSON_NULL,
    TD_JSON_BOOL,
    TD_JSON_INT,
    TD_JSON_REAL,
    TD_JSON_TEXT,
    TD_JSON_LIST,
    TD_JSON_OBJECT,
} td_json_kind;

typedef struct td_json_item {
    td_json_kind kind;
    uint32_t count;  /* of a list's or an object's items */
    const char *key; /* in an object */
    struct td_json_item *next;
    union {
        int64_t integer; /* also of a bool */
        double real;
        const char *text;
        struct td_json_item *first;
    };
} td_json_item;

/* Leaves out members named "stack_trace", which are most of a graph's text. */
td_status td_json_parse(td_pool *pool, const char *text, const td_json_item **tree, td_error *err);

static inline bool td_json_is(const td_json_item *item, td_json_kind kind)
{
    return item && item->kind == kind;
}

static inline const td_json_item *td_json_first(const td_json_item *item)
{
    return item && item->kind >= TD_JSON_LIST ? item->first : NULL;
}

static inline size_t td_json_count(const td_json_item *item)
{
    return item ? item->count : 0;
}

#define TD_JSON_EACH(item, container) \
    for (const td_json_item *item = td_json_first(container); item; item = item->next)

/* Looks only at the first few members, so it is for records and not for tables. */
const td_json_item *td_json_member(const td_json_item *object, const char *key);
const td_json_item *td_json_at(const td_json_item *list, size_t index);

/* A member's text, or "". */
const char *td_json_text(const td_json_item *object, const char *key);

/* The one member of an object that stands for a union, whose key says which case it is. */
const td_json_item *td_json_case(const td_json_item *object);
