/* Moves the bytes of a letter's tensors between their storage and a channel. Loop thread only. */
#pragma once

#include "daemon/dist/letter.h"

/* Its owner embeds it, and keeps it and the letter alive until the payload is done. */
typedef struct td_cargo {
    td_payload payload;
    const td_letter *letter;
    size_t tensor;  /* the one that is moving */
    uint64_t start; /* its offset in the payload */
    void *span;
    uint64_t skipped; /* the tensor's bytes before the span */
} td_cargo;

/* The payload for either direction, or NULL when there are no bytes. Before it is sent, the letter
 * must be packed. `done` may be NULL. */
td_payload *td_cargo_init(td_cargo *cargo, const td_letter *letter,
                          void (*done)(td_payload *payload, const td_error *failure));

/* The other way, once a letter's bytes have all arrived: sees its tensors onto their devices before
 * the task's next step. Then it calls `unpacked`, if given, unless the task is over. */
void td_letter_unpack(td_letter *letter, td_task *task, void (*unpacked)(void *self), void *self);

/* Makes the tensors contiguous bytes in host memory, now or before the task's next step. Then it
 * calls `packed`, if given, unless the task is over. */
td_status td_letter_pack(td_letter *letter, td_task *task, void (*packed)(void *self), void *self,
                         td_error *err);
