/* Values between the worker and a Python process. tensord/host/_wire.py is the other side.
 *
 * A value is its td_value_kind in one byte, and then, little-endian: a bool in one byte; an integer
 * or a float in eight; a text as a 32-bit length and UTF-8; a list or a map as a 32-bit count and
 * its items, each of a map's after its key; a tensor or a literal as its dtype and rank in one byte
 * each, its `variable` in four, and each size in eight. The tensors' elements travel apart. */
#pragma once

#include "common/net/buffer.h"
#include "daemon/store/tree.h"

/* The tensors of a value that have elements, depth first. Zeroed, it is empty. */
typedef struct td_tensor_list {
    td_tensor **items; /* borrowed */
    size_t count;
    size_t capacity;
    uint64_t bytes;
} td_tensor_list;

void td_tensor_list_clear(td_tensor_list *list);

void td_python_encode(const td_value *value, td_buffer *bytes, td_tensor_list *tensors);

/* Safe on any bytes. The tensors are allocated, and still to be filled. The caller clears the
 * value, also after a failure. */
td_status td_python_decode(td_runtime *runtime, const uint8_t *bytes, size_t size, td_value *value,
                           td_tensor_list *tensors, td_error *err);

/* ---- Building and reading messages */

/* Appends `item`, which it takes, to a list, or with a key to a map. */
void td_python_add(td_value *to, const char *key, td_value item);

/* Leaves `none` in its place. */
td_value td_python_take(td_value *value);

/* Checks that a value is a list with one item for each character of `form`: b for a bool, i an
 * integer, s a string, t a tensor, l a list, m a map and ? anything. */
td_status td_python_expect(const td_value *value, const char *form, td_error *err);

/* The failure for an answer that the host would not have sent. */
td_status td_python_protocol_error(td_error *err);
