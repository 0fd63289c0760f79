#include "common/net/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "common/memory.h"
#include "common/net/handshake.h"
#include "common/net/pem.h"

struct td_tls {
    SSL_CTX *context;
    td_identity identity;
};

const char *td_role_name(td_role role)
{
    static const char *const names[] = {
        [TD_ROLE_VIEWER] = "viewer",
        [TD_ROLE_CLIENT] = "client",
        [TD_ROLE_WORKER] = "worker",
        [TD_ROLE_ADMIN] = "admin",
    };
    return names[role];
}

static td_status configure(SSL_CTX *context, td_error *err)
{
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
                                           "TLS_CHACHA20_POLY1305_SHA256"))
        return td_fail(err, TD_FAILED, "cannot set up TLS: %s", td_openssl_reason());
    /* Handshakes run on the loop, and a host's default group may cost many times as much. An
     * OpenSSL that knows neither list, as in FIPS mode, keeps its own. */
    if (!SSL_CTX_set1_groups_list(context, "X25519MLKEM768:X25519:P-256:P-384"))
        SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384");
    ERR_clear_error();
    /* A resumed session would skip the check of the peer's certificate. */
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                     SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                       td_handshake_verify);
    return TD_OK;
}

static td_status trust(SSL_CTX *context, const char *path, td_error *err)
{
    TD_CLEANUP(td_certificates_cleanup) td_certificates *list = NULL;
    TD_TRY(td_pem_read_certificates(path, &list, err));
    X509_STORE *store = SSL_CTX_get_cert_store(context);
    /* The cluster's CA may be an intermediate one, whose own root need not be trusted. */
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    for (int i = 0; i < sk_X509_num(list); i++) {
        if (!X509_check_ca(sk_X509_value(list, i)))
            return td_fail(err, TD_INVALID, "%s has a certificate that is not a CA's", path);
        if (!X509_STORE_add_cert(store, sk_X509_value(list, i)))
            return td_fail(err, TD_INVALID, "cannot use %s: %s", path, td_openssl_reason());
    }
    return TD_OK;
}

static td_status present(td_tls *tls, const char *path, const char *key_path, td_error *err)
{
    TD_CLEANUP(td_certificates_cleanup) td_certificates *list = NULL;
    TD_TRY(td_pem_read_certificates(path, &list, err));
    X509 *own = sk_X509_value(list, 0);
    if (td_pem_identity(own, &tls->identity, err) != TD_OK)
        return td_fail(err, TD_DENIED, "%s: the certificate %s", path, err->message);
    TD_CLEANUP(td_key_cleanup) EVP_PKEY *key = NULL;
    TD_TRY(td_pem_read_key(key_path, own, path, &key, err));

    bool good = SSL_CTX_use_certificate(tls->context, own) == 1 &&
                SSL_CTX_use_PrivateKey(tls->context, key) == 1;
    for (int i = 1; good && i < sk_X509_num(list); i++)
        good = SSL_CTX_add1_chain_cert(tls->context, sk_X509_value(list, i)) == 1;
    if (!good)
        return td_fail(err, TD_INVALID, "cannot use %s: %s", path, td_openssl_reason());
    return TD_OK;
}

td_status td_tls_new(const char *ca, const char *certificate, const char *key, td_tls **tls,
                     td_error *err)
{
    if (!certificate != !key)
        return td_fail(err, TD_INVALID, "a certificate and its key must be given together");
    td_tls *made = TD_NEW(td_tls);
    made->context = SSL_CTX_new(TLS_method());
    td_status status = configure(made->context, err);
    if (status == TD_OK)
        status = trust(made->context, ca, err);
    if (status == TD_OK && certificate)
        status = present(made, certificate, key, err);
    if (status == TD_OK)
        *tls = made;
    else
        td_tls_free(made);
    return status;
}

void td_tls_free(td_tls *tls)
{
    if (tls)
        SSL_CTX_free(tls->context);
    free(tls);
}

const td_identity *td_tls_identity(const td_tls *tls)
{
    return &tls->identity;
}

td_status td_tls_check(const td_tls *tls, td_error *err)
{
    X509 *own = SSL_CTX_get0_certificate(tls->context);
    if (!own)
        return td_fail(err, TD_DENIED, "there is no certificate");
    td_certificates *intermediates = NULL;
    SSL_CTX_get0_chain_certs(tls->context, &intermediates);
    X509_STORE_CTX *chain = X509_STORE_CTX_new();
    td_status status = TD_OK;
    if (!chain ||
        !X509_STORE_CTX_init(chain, SSL_CTX_get_cert_store(tls->context), own, intermediates)) {
        status = td_fail(err, TD_FAILED, "cannot check the certificate: %s", td_openssl_reason());
    } else if (X509_verify_cert(chain) != 1) {
        td_handshake_distrust(chain, err);
        status =
            td_fail(err, TD_DENIED, "the certificate of '%s' %s", tls->identity.name, err->message);
    }
    X509_STORE_CTX_free(chain);
    ERR_clear_error();
    return status;
}

SSL *td_tls_session(td_tls *tls, td_peer_check *check)
{
    SSL *session = SSL_new(tls->context);
    if (!session)
        return NULL;
    SSL_set_app_data(session, check);
    if (*check->expected)
        SSL_set_connect_state(session);
    else
        SSL_set_accept_state(session);
    return session;
}
