/* Who may be at the other end of a TLS session, and why a handshake failed. For the transport's
 * own use. */
#pragma once

#include <openssl/ssl.h>

#include "common/net/tls.h"

typedef struct td_peer_check {
    char expected[TD_WORKER_SIZE]; /* the worker that was dialled; empty when accepting */
    td_identity peer;              /* once the handshake is done */
    time_t not_after;              /* likewise: the first end in the peer's chain */
    char *refusal;                 /* why this side refused the peer; its holder frees it */
} td_peer_check;

/* A session with no BIO yet, or NULL. `check` must outlive it; `tls` need not. */
SSL *td_tls_session(td_tls *tls, td_peer_check *check);

/* OpenSSL's verify callback, for sessions whose application data is a td_peer_check. */
int td_handshake_verify(int trusted, X509_STORE_CTX *chain);

/* Whether an open session may go on under `tls`: neither certificate is revoked, and the peer's CA
 * is still trusted. Dates count only in a handshake. */
td_status td_tls_revalidate(const td_tls *tls, const SSL *session, td_error *err);

/* Whether `tls` now has another certificate than the session has shown. */
bool td_tls_is_renewed(const td_tls *tls, const SSL *session);

/* Explains a failed call on a session: TD_DENIED when either side refused a certificate, else
 * TD_UNREACHABLE. */
td_status td_handshake_failure(const td_peer_check *check, td_error *err);
