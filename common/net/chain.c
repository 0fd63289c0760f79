#include "common/net/chain.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "common/memory.h"

/* Adds `intermediates` to `signers`. */
static td_status add_revocations(X509_STORE *store, const char *path, td_certificates *signers,
                                 const td_certificates *intermediates, td_revocation_facts *facts,
                                 td_error *err)
{
    for (int i = 0; i < sk_X509_num(intermediates); i++)
        X509_add_cert(signers, sk_X509_value(intermediates, i), X509_ADD_FLAG_UP_REF);
    TD_CLEANUP(td_crls_cleanup) td_crls *lists = NULL;
    TD_TRY(td_crls_read(path, signers, &lists, err));
    for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
        if (!X509_STORE_add_crl(store, sk_X509_CRL_value(lists, i)))
            return td_fail(err, TD_INVALID, "cannot use %s: %s", path, td_openssl_reason());
    }
    *facts = td_crls_describe(lists);
    return TD_OK;
}

td_status td_chain_store(const char *ca, const char *revocations,
                         const td_certificates *intermediates, X509_STORE **store,
                         td_revocation_facts *facts, td_error *err)
{
    TD_CLEANUP(td_certificates_cleanup) td_certificates *list = NULL;
    TD_TRY(td_pem_read_certificates(ca, &list, err));
    TD_CLEANUP(td_store_cleanup) X509_STORE *made = X509_STORE_new();
    for (int i = 0; i < sk_X509_num(list); i++) {
        if (!X509_check_ca(sk_X509_value(list, i)))
            return td_fail(err, TD_INVALID, "%s has a certificate that is not a CA's", ca);
        if (!made || !X509_STORE_add_cert(made, sk_X509_value(list, i)))
            return td_fail(err, TD_INVALID, "cannot use %s: %s", ca, td_openssl_reason());
    }
    /* The cluster's CA may be an intermediate one, whose own root need not be trusted. */
    X509_STORE_set_flags(made, X509_V_FLAG_PARTIAL_CHAIN);
    *facts = (td_revocation_facts){0};
    if (revocations)
        TD_TRY(add_revocations(made, revocations, list, intermediates, facts, err));
    *store = TD_TAKE(made);
    return TD_OK;
}

static const ASN1_TIME *revoked_on(const X509_STORE_CTX *chain, X509 *certificate)
{
    /* The store keeps the lists, and so the date. */
    TD_CLEANUP(td_crls_cleanup)
    td_crls *lists = X509_STORE_CTX_get1_crls(chain, X509_get_issuer_name(certificate));
    return td_crls_find(lists, certificate);
}

static td_date_words date_text(const ASN1_TIME *time)
{
    return td_date_text(td_pem_time(time));
}

td_status td_chain_explain(X509_STORE_CTX *chain, td_error *err)
{
    int code = X509_STORE_CTX_get_error(chain);
    X509 *culprit = X509_STORE_CTX_get_current_cert(chain);
    const char *whose = X509_STORE_CTX_get_error_depth(chain) > 0 ? "has a CA that " : "";
    switch (code) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return td_fail(err, TD_DENIED, "%sexpired on %s", whose,
                       date_text(X509_get0_notAfter(culprit)).text);
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return td_fail(err, TD_DENIED, "%sis not valid until %s; check the clocks", whose,
                       date_text(X509_get0_notBefore(culprit)).text);
    case X509_V_ERR_INVALID_PURPOSE:
        return td_fail(err, TD_DENIED,
                       "%shas the wrong key usage: a caller needs clientAuth, and a worker "
                       "serverAuth too",
                       whose);
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
        return td_fail(err, TD_DENIED, "is from another CA, or lacks its intermediate CA");
    default:
        return td_fail(err, TD_DENIED, "is not valid: %s", X509_verify_cert_error_string(code));
    }
}

td_status td_chain_check_revocations(X509_STORE_CTX *chain, td_error *err)
{
    const td_certificates *list = X509_STORE_CTX_get0_chain(chain);
    for (int i = 0; i < sk_X509_num(list); i++) {
        const ASN1_TIME *date = revoked_on(chain, sk_X509_value(list, i));
        if (!date)
            continue;
        X509_STORE_CTX_set_error(chain, X509_V_ERR_CERT_REVOKED);
        return td_fail(err, TD_DENIED, "%swas revoked on %s", i ? "has a CA that " : "",
                       date_text(date).text);
    }
    return TD_OK;
}

static void add_chain_facts(const X509_STORE_CTX *chain, td_certificate_facts *facts)
{
    const td_certificates *list = X509_STORE_CTX_get0_chain(chain);
    for (int i = 0; i < sk_X509_num(list); i++) {
        X509 *part = sk_X509_value(list, i);
        time_t start = td_pem_time(X509_get0_notBefore(part));
        time_t end = td_pem_time(X509_get0_notAfter(part));
        facts->not_before = TD_MAX(facts->not_before, start);
        facts->not_after = TD_MIN(facts->not_after, end);
        facts->revoked |= revoked_on(chain, part) != NULL;
    }
}

td_status td_chain_verify(X509_STORE *store, X509 *certificate, td_certificates *intermediates,
                          td_chain_time when, td_certificate_facts *facts, td_error *err)
{
    if (facts)
        *facts = td_pem_describe(certificate);
    X509_STORE_CTX *chain = X509_STORE_CTX_new();
    if (!chain || !X509_STORE_CTX_init(chain, store, certificate, intermediates)) {
        X509_STORE_CTX_free(chain);
        return td_fail(err, TD_FAILED, "cannot be checked: %s", td_openssl_reason());
    }
    if (when == TD_CHAIN_WHENEVER)
        X509_STORE_CTX_set_flags(chain, X509_V_FLAG_NO_CHECK_TIME);
    td_status status = X509_verify_cert(chain) == 1 ? td_chain_check_revocations(chain, err)
                                                    : td_chain_explain(chain, err);
    if (facts)
        add_chain_facts(chain, facts);
    X509_STORE_CTX_free(chain);
    ERR_clear_error();
    return status;
}

td_status td_chain_check_usage(X509 *certificate, td_role role, td_error *err)
{
    const char *missing = NULL;
    if (X509_check_purpose(certificate, X509_PURPOSE_SSL_CLIENT, 0) != 1)
        missing = "clientAuth";
    else if (role == TD_ROLE_WORKER &&
             X509_check_purpose(certificate, X509_PURPOSE_SSL_SERVER, 0) != 1)
        missing = "serverAuth";
    if (!(X509_get_key_usage(certificate) & KU_DIGITAL_SIGNATURE))
        missing = "digitalSignature";
    if (missing)
        return td_fail(err, TD_DENIED, "lacks the key usage %s, which the role %s needs", missing,
                       td_role_name(role));
    return TD_OK;
}
