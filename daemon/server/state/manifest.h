/* A tree of values as JSON, without loss. docs/checkpoints.md has the spelling. Any thread. */
#pragma once

#include <jansson.h>

#include "daemon/ops/value.h"

/* How the bytes of tensors are kept, which is outside the JSON. */
typedef struct td_tensor_codec {
    json_t *(*encode)(void *self, const td_value *value);
    td_status (*decode)(void *self, const json_t *place, td_tensor **tensor, td_error *err);
    void *self;
} td_tensor_codec;

json_t *td_manifest_encode(const td_value *value, const td_tensor_codec *codec);

/* Safe on any JSON. The caller clears the value, also after a failure. */
td_status td_manifest_decode(const json_t *json, const td_tensor_codec *codec, td_value *value,
                             td_error *err);

/* The failure for a file that no worker would have written. */
#define td_damaged(err, ...) (td_error_set((err), TD_INVALID, "damaged: " __VA_ARGS__), TD_INVALID)
