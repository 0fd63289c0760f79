#include "common/net/handshake.h"

#include <openssl/err.h>
#include <string.h>

#include "common/memory.h"
#include "common/net/chain.h"

/* The error code picks the alert, which is all that the peer learns. */
static td_status check_identity(X509_STORE_CTX *chain, td_peer_check *check, td_error *err)
{
    td_status status = td_pem_identity(X509_STORE_CTX_get0_cert(chain), &check->peer, err);
    int code = X509_V_ERR_INVALID_PURPOSE;
    if (status == TD_OK && *check->expected) {
        if (check->peer.role != TD_ROLE_WORKER) {
            status = td_fail(err, TD_DENIED, "of '%s' has the role %s, not worker",
                             check->peer.name, td_role_name(check->peer.role));
        } else if (strcmp(check->peer.name, check->expected) != 0) {
            status = td_fail(err, TD_DENIED, "has the name '%s', not '%s'", check->peer.name,
                             check->expected);
            code = X509_V_ERR_HOSTNAME_MISMATCH;
        }
    }
    if (status != TD_OK)
        X509_STORE_CTX_set_error(chain, code);
    return status;
}

int td_handshake_verify(int trusted, X509_STORE_CTX *chain)
{
    SSL *session = X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx());
    td_peer_check *check = SSL_get_app_data(session);
    if (trusted) {
        time_t end = td_pem_time(X509_get0_notAfter(X509_STORE_CTX_get_current_cert(chain)));
        check->not_after = check->not_after ? TD_MIN(check->not_after, end) : end;
    }
    if (trusted && X509_STORE_CTX_get_error_depth(chain) > 0)
        return 1;
    td_error err;
    if (!trusted)
        td_chain_explain(chain, &err);
    else if (td_chain_check_revocations(chain, &err) == TD_OK &&
             check_identity(chain, check, &err) == TD_OK)
        return 1;
    /* For the log, which would otherwise have only an address. */
    td_identity claimed;
    td_error ignored;
    if (!*check->expected &&
        td_pem_identity(X509_STORE_CTX_get0_cert(chain), &claimed, &ignored) == TD_OK)
        td_error_set(&err, err.status, "%s (it names '%s')", err.message, claimed.name);
    free(check->refusal);
    check->refusal =
        td_format("the %s's certificate %s", *check->expected ? "worker" : "caller", err.message);
    return 0;
}

/* What an alert says about this side's certificate, or NULL. */
static const char *alert_meaning(int reason, bool dialled)
{
    switch (reason) {
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
        return "we have no certificate";
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
        return "our certificate is from another CA, or lacks its intermediate CA";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
        return "our certificate has expired";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED:
        return "our certificate is revoked";
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
        return "our certificate lacks the name (CN), role (OU) or key usage that it needs";
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
        return dialled ? "our certificate is damaged or not yet valid; check the clocks"
                       : "our certificate has another name than it dialled, or is not yet valid";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
        return "our certificate is not valid";
    default:
        return NULL;
    }
}

td_status td_handshake_failure(const td_peer_check *check, td_error *err)
{
    unsigned long code = ERR_peek_error();
    int reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;
    const char *text = td_openssl_reason();
    bool dialled = *check->expected;
    if (check->refusal)
        return td_fail(err, TD_DENIED, "%s", check->refusal);
    if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
        return td_fail(err, TD_DENIED, "the caller has no certificate");
    const char *meaning = alert_meaning(reason, dialled);
    if (meaning)
        return td_fail(err, TD_DENIED, "the %s refused the connection: %s",
                       dialled ? "worker" : "caller", meaning);
    if (reason == SSL_R_WRONG_VERSION_NUMBER || reason == SSL_R_UNSUPPORTED_PROTOCOL ||
        reason == SSL_R_HTTP_REQUEST || reason == SSL_R_TLSV1_ALERT_PROTOCOL_VERSION)
        return td_fail(err, TD_UNREACHABLE, "the other side does not speak TLS 1.3");
    return td_fail(err, TD_UNREACHABLE, "TLS failed: %s", text);
}
