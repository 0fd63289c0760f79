/* Turns an envelope into bytes. */
#pragma once

#include "proto/tensord.pb-c.h"

enum {
    TD_LAST_HEAD_FIELD = 15 /* every field of an envelope with a higher number is a body */
};

/* As td__envelope__get_packed_size() and td__envelope__pack(), but quicker. Both leave out
 * unknown fields of the envelope itself. */
size_t td_envelope_size(const Td__Envelope *envelope);
void td_envelope_pack(const Td__Envelope *envelope, uint8_t *bytes);
