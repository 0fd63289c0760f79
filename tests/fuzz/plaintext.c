/* Stands in for the three calls that make a socket speak TLS, through the linker's --wrap. A
 * handshake would take a hundred times as long as the rest of an input, and is OpenSSL's code.
 * Here the caller sends its td_identity, and then plain frames. */
#include <string.h>

#include "common/net/handshake.h"
#include "common/net/pem.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __wrap_SSL_do_handshake(SSL *session);
int __wrap_SSL_read_ex(SSL *session, void *bytes, size_t size, size_t *count);
int __wrap_SSL_write_ex(SSL *session, const void *bytes, size_t size, size_t *count);

int __wrap_SSL_read_ex(SSL *session, void *bytes, size_t size, size_t *count)
{
    return BIO_read_ex(SSL_get_rbio(session), bytes, size, count);
}

int __wrap_SSL_write_ex(SSL *session, const void *bytes, size_t size, size_t *count)
{
    return BIO_write_ex(SSL_get_wbio(session), bytes, size, count);
}

int __wrap_SSL_do_handshake(SSL *session)
{
    td_peer_check *check = SSL_get_app_data(session);
    size_t count = 0;
    check->not_after = time(NULL) + 86400;
    if (!*check->expected)
        return __wrap_SSL_read_ex(session, &check->peer, sizeof check->peer, &count) &&
               count == sizeof check->peer;
    memcpy(check->peer.name, check->expected, sizeof check->peer.name);
    check->peer.role = TD_ROLE_WORKER;
    td_identity own = {0};
    td_error ignored;
    td_pem_identity(SSL_get_certificate(session), &own, &ignored);
    return __wrap_SSL_write_ex(session, &own, sizeof own, &count);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
