/* Ends a caller's connections when its certificate runs out. A caller is a name with a role, and
 * counts until the last end of the certificates that it has shown: one that renews keeps the
 * connections that it has. Loop thread only. */
#pragma once

#include "common/net/tls.h"
#include "daemon/server/server.h"

/* The caller has shown a certificate that is good until then. */
void td_expiry_note(td_server *server, const td_identity *caller, time_t not_after);

void td_expiry_free(td_expiry *expiry);
