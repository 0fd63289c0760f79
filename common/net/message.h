/* A received envelope, and the bytes that travel beside one. */
#pragma once

#include <stdint.h>

#include "common/error.h"
#include "proto/tensord.pb-c.h"

enum {
    TD_PROTOCOL = 1,
    TD_MAX_ENVELOPE_BYTES = 1 << 20,
    TD_MAX_MESSAGE_TENSORS = 4096,
    TD_MAX_INLINE_BYTES = 128 << 10, /* a larger payload travels in chunks */
};

/* The envelope lives in the message's own arena. */
typedef struct td_message {
    Td__Envelope *envelope;
    /* Checked: the tensors' dtypes and shapes are valid, and their sizes add up to this. */
    uint64_t payload_size;
} td_message;

void td_message_free(td_message *message); /* accepts NULL */

/* Where payload bytes come from or go to. Its owner embeds it, and keeps it alive until `done`.
 * Bytes move in order, between TLS and the memory that `span` names. */
typedef struct td_payload td_payload;
struct td_payload {
    uint64_t size;
    /* Names the memory for the bytes from `offset` on. `*size` comes as the most that is wanted,
     * and may be lowered, though not to 0. The memory stays valid until the next call on this
     * payload. An offset may be asked for again, but never one before the last. */
    td_status (*span)(td_payload *payload, uint64_t offset, void **data, size_t *size,
                      td_error *err);
    /* Receiving only, and optional: the first `size` bytes of the last span have arrived. */
    td_status (*filled)(td_payload *payload, size_t size, td_error *err);
    /* Runs exactly once, last. `failure` is NULL when all bytes have moved. It may run inside
     * the call that handed the payload over. */
    void (*done)(td_payload *payload, const td_error *failure);
    struct td_transfer *transfer; /* the channel's */
};
