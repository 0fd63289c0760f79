/* Moves the bytes of a message's tensors between their storage and a channel. Loop thread only. */
#pragma once

#include "daemon/rpc/message.h"

/* Its owner embeds it, and keeps it and the message alive until the payload is done. */
typedef struct td_message_payload {
    td_payload base;
    const td_message *message;
    size_t tensor;  /* the one that is moving */
    uint64_t start; /* its offset in the payload */
    void *span;
    uint64_t skipped; /* the tensor's bytes before the span */
} td_message_payload;

/* The payload for either direction, or NULL when there are no bytes. Before it is sent, the message
 * must be packed. `done` may be NULL. */
td_payload *td_message_payload_init(td_message_payload *payload, const td_message *message,
                                    void (*done)(td_payload *base, const td_error *failure));

/* The other way, once a message's bytes have all arrived: sees its tensors onto their devices
 * before the task's next continuation. Then it calls `unpacked`, if given, unless the task is over.
 */
void td_message_unpack(td_message *message, td_task *task, void (*unpacked)(void *self),
                       void *self);

/* Makes the tensors contiguous bytes in host memory, now or before the task's next continuation.
 * Then it calls `packed`, if given, unless the task is over. */
td_status td_message_pack(td_message *message, td_task *task, void (*packed)(void *self),
                          void *self, td_error *err);
