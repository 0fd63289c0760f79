/* Tracks when each caller's certificate runs out. A caller is a name with a role, and counts until
 * the last end of the certificates that it has shown: one that renews keeps the connections that it
 * has. Loop thread only. */
#pragma once

#include "common/net/tls.h"

struct event_base;
typedef struct td_expiry td_expiry;

/* `check` runs whenever a caller's time may have run out, before that caller is forgotten. */
td_expiry *td_expiry_new(struct event_base *base, void (*check)(void *self, time_t now),
                         void *self);
void td_expiry_free(td_expiry *expiry); /* accepts NULL */

/* The caller has shown a certificate that is good until then. */
void td_expiry_note(td_expiry *expiry, const td_identity *caller, time_t not_after);
time_t td_expiry_of(td_expiry *expiry, const td_identity *caller);
