/* Results: trees of values, and how a response becomes one. */
#pragma once

#include "client/lib/client.h"
#include "common/memory.h"
#include "common/pool.h"

struct tensord_value {
    tensord_kind kind;
    const char *key; /* may be NULL */
    size_t count;    /* of items */
    union {
        bool boolean;
        int64_t integer;
        double real;
        const char *text;
        const tensord_tensor *tensor;
        tensord_ref *ref;
        tensord_value *items;
    };
};

/* A root, and all that its tree needs. tensord_value_free(&result->root) frees it. */
typedef struct td_result {
    tensord_value root;
    td_pool pool;
    tensord_tensor **tensors; /* in the order of their bytes, which the result owns */
    size_t tensor_count;
    tensord_client *spare_owner; /* counted; set if a tensor's block may become its spare */
    tensord_ref **refs;
    size_t ref_count;
    size_t ref_capacity;
    max_align_t space[20];
} td_result;

/* Its root is an empty list. */
td_result *td_result_new(void);

/* Gives each decoded tensor the memory for its bytes. */
td_status td_result_allocate(td_result *result, tensord_client *client, td_error *err);

/* Makes `value` a reference, and takes the handle's count. */
void td_result_set_ref(td_result *result, tensord_value *value, tensord_ref *ref);

/* Makes `value` a list of `count` nulls, and returns them. */
tensord_value *td_result_set_list(td_result *result, tensord_value *value, size_t count);

/* Makes `value` a map with copies of the items, which have their keys. */
void td_result_set_map(td_result *result, tensord_value *value, const tensord_value *items,
                       size_t count);

/* The same, with the items as the last arguments. */
#define TD_RESULT_MAP(result, value, ...)                           \
    do {                                                            \
        const tensord_value fields[] = {__VA_ARGS__};               \
        td_result_set_map(result, value, fields, TD_COUNT(fields)); \
    } while (0)

/* These make a value by itself. `key` must outlive the result. */
tensord_value td_text_value(td_result *result, const char *key, const char *text);

static inline tensord_value td_integer_value(const char *key, int64_t integer)
{
    return (tensord_value){.kind = TENSORD_KIND_INTEGER, .key = key, .integer = integer};
}

static inline tensord_value td_boolean_value(const char *key, bool boolean)
{
    return (tensord_value){.kind = TENSORD_KIND_BOOLEAN, .key = key, .boolean = boolean};
}

/* Fills the root from the `values` and the tensors of a peer's response, without their bytes. */
td_status td_result_decode(td_result *result, const td_peer *peer, const Td__Envelope *response,
                           td_error *err);
