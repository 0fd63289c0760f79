#include "common/net/authority.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "common/memory.h"

enum {
    CLOCK_SLACK_SECONDS = 3600, /* a host whose clock is behind still accepts a new certificate */
};

typedef struct extension {
    int nid;
    const char *value;
} extension;

typedef struct profile {
    extension extensions[6]; /* ends with a NULL value */
} profile;

static const profile ca_profile = {
    {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
    },
};

static const profile member_profile = {
    {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth,clientAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid,issuer"},
    },
};

static bool add_to_subject(X509 *certificate, int nid, const char *text)
{
    return !text ||
           X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), nid, MBSTRING_UTF8,
                                      (const unsigned char *)text, -1, -1, 0);
}

static bool add_extensions(X509 *certificate, X509 *issuer, const extension *list)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    bool good = true;
    for (; good && list->value; list++) {
        X509_EXTENSION *made = X509V3_EXT_nconf_nid(NULL, &context, list->nid, list->value);
        good = made && X509_add_ext(certificate, made, -1);
        X509_EXTENSION_free(made);
    }
    return good;
}

static bool set_dates(X509 *certificate, int days, const X509 *issuer)
{
    if (!X509_gmtime_adj(X509_getm_notBefore(certificate), -CLOCK_SLACK_SECONDS) ||
        !X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL))
        return false;
    const ASN1_TIME *latest = X509_get0_notAfter(issuer);
    return ASN1_TIME_compare(X509_get0_notAfter(certificate), latest) <= 0 ||
           X509_set1_notAfter(certificate, latest);
}

static bool fill(X509 *certificate, EVP_PKEY *key, const char *name, const char *unit)
{
    /* The first hex digit is from 4 to 7, so a serial number is never taken for a name. */
    uint64_t serial;
    return RAND_bytes((unsigned char *)&serial, sizeof serial) == 1 &&
           X509_set_version(certificate, X509_VERSION_3) &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial >> 2 | UINT64_C(1)
                                                                                         << 62) &&
           add_to_subject(certificate, NID_organizationalUnitName, unit) &&
           add_to_subject(certificate, NID_commonName, name) && X509_set_pubkey(certificate, key);
}

void td_signer_clear(td_signer *signer)
{
    X509_free(TD_TAKE(signer->certificate));
    EVP_PKEY_free(TD_TAKE(signer->key));
}

/* With a NULL `ca` it makes one. */
static td_status make(const td_signer *ca, const char *name, const char *unit, int days,
                      td_signer *made, td_error *err)
{
    const profile *kind = ca ? &member_profile : &ca_profile;
    /* Of the key types that TLS 1.3 allows, OpenSSL signs and verifies fastest with P-256. */
    *made = (td_signer){X509_new(), EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256")};
    ca = ca ? ca : made;
    X509 *certificate = made->certificate;
    if (certificate && made->key && fill(certificate, made->key, name, unit) &&
        set_dates(certificate, days, ca->certificate) &&
        X509_set_issuer_name(certificate, X509_get_subject_name(ca->certificate)) &&
        add_extensions(certificate, ca->certificate, kind->extensions) &&
        X509_sign(certificate, ca->key, NULL))
        return TD_OK;
    td_signer_clear(made);
    return td_fail(err, TD_FAILED, "cannot make a certificate for '%s': %s", name,
                   td_openssl_reason());
}

td_status td_authority_create(int days, td_signer *ca, td_error *err)
{
    /* A name of its own lets people, and OpenSSL, tell one cluster's CA from another's. */
    td_id_source source;
    td_id_source_init(&source);
    TD_AUTO_FREE char *name = td_format("tensord CA %s", source.prefix);
    return make(NULL, name, NULL, days, ca, err);
}

td_status td_authority_open(const char *path, const char *key_path, td_signer *ca, td_error *err)
{
    TD_CLEANUP(td_certificates_cleanup) td_certificates *list = NULL;
    TD_TRY(td_pem_read_certificates(path, &list, err));
    td_status status = TD_INVALID;
    while (status == TD_INVALID && sk_X509_num(list) > 0) {
        X509_free(ca->certificate);
        ca->certificate = sk_X509_shift(list);
        status = td_pem_read_key(key_path, ca->certificate, path, &ca->key, err);
    }
    if (status == TD_OK && !X509_check_ca(ca->certificate))
        status = td_fail(err, TD_INVALID, "%s has a certificate that is not a CA's", path);
    if (status != TD_OK)
        td_signer_clear(ca);
    return status;
}

td_status td_authority_issue(const td_signer *ca, const td_identity *identity, int days,
                             td_signer *issued, td_error *err)
{
    time_t end = td_pem_time(X509_get0_notAfter(ca->certificate));
    if (end <= time(NULL))
        return td_fail(err, TD_DENIED, "the CA expired on %s", td_date_text(end).text);
    if (identity->role == TD_ROLE_WORKER)
        TD_TRY(td_worker_check(identity->name, err));
    return make(ca, identity->name, td_role_name(identity->role), days, issued, err);
}

bool td_authority_has_issued(const td_signer *ca, X509 *certificate)
{
    bool signed_by_it = X509_verify(certificate, ca->key) == 1;
    ERR_clear_error();
    return signed_by_it;
}

/* ---- Revoking */

static bool add_entry(X509_CRL *list, X509_REVOKED *entry)
{
    if (entry && X509_CRL_add0_revoked(list, entry))
        return true;
    X509_REVOKED_free(entry);
    return false;
}

static X509_REVOKED *new_entry(X509 *certificate, ASN1_TIME *now)
{
    X509_REVOKED *entry = X509_REVOKED_new();
    if (entry && X509_REVOKED_set_serialNumber(entry, X509_get_serialNumber(certificate)) &&
        X509_REVOKED_set_revocationDate(entry, now))
        return entry;
    X509_REVOKED_free(entry);
    return NULL;
}

/* RFC 5280 asks for a number that grows, and for the signer's key id. */
static bool add_list_extensions(X509_CRL *list, const X509_CRL *old, X509 *issuer)
{
    ASN1_INTEGER *before = old ? X509_CRL_get_ext_d2i(old, NID_crl_number, NULL, NULL) : NULL;
    BIGNUM *count = before ? ASN1_INTEGER_to_BN(before, NULL) : BN_new();
    ASN1_INTEGER *number = count && BN_add_word(count, 1) ? BN_to_ASN1_INTEGER(count, NULL) : NULL;
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, NULL, NULL, list, 0);
    X509_EXTENSION *key_id =
        X509V3_EXT_nconf_nid(NULL, &context, NID_authority_key_identifier, "keyid,issuer");
    bool good = number && key_id && X509_CRL_add1_ext_i2d(list, NID_crl_number, number, 0, 0) &&
                X509_CRL_add_ext(list, key_id, -1);
    X509_EXTENSION_free(key_id);
    ASN1_INTEGER_free(number);
    BN_free(count);
    ASN1_INTEGER_free(before);
    return good;
}

/* Nobody has to refresh it: it lasts as long as the CA. */
static bool fill_list(X509_CRL *list, X509_CRL *old, X509 *issuer,
                      const td_certificates *certificates)
{
    ASN1_TIME *now = X509_gmtime_adj(NULL, 0);
    bool good = now && X509_CRL_set_version(list, X509_CRL_VERSION_2) &&
                X509_CRL_set_issuer_name(list, X509_get_subject_name(issuer)) &&
                X509_CRL_set1_lastUpdate(list, now) &&
                X509_CRL_set1_nextUpdate(list, X509_get0_notAfter(issuer)) &&
                add_list_extensions(list, old, issuer);
    const STACK_OF(X509_REVOKED) *earlier = old ? X509_CRL_get_REVOKED(old) : NULL;
    for (int i = 0; good && i < sk_X509_REVOKED_num(earlier); i++)
        good = add_entry(list, X509_REVOKED_dup(sk_X509_REVOKED_value(earlier, i)));
    for (int i = 0; good && i < sk_X509_num(certificates); i++)
        good = add_entry(list, new_entry(sk_X509_value(certificates, i), now));
    ASN1_TIME_free(now);
    return good && X509_CRL_sort(list);
}

td_status td_authority_revoke(const td_signer *ca, const td_certificates *certificates,
                              td_crls *lists, td_error *err)
{
    int place = 0;
    while (place < sk_X509_CRL_num(lists) &&
           !td_crl_is_from(sk_X509_CRL_value(lists, place), ca->certificate))
        place++;
    X509_CRL *list = X509_CRL_new();
    if (!list || !fill_list(list, sk_X509_CRL_value(lists, place), ca->certificate, certificates) ||
        !X509_CRL_sign(list, ca->key, NULL) || !sk_X509_CRL_insert(lists, list, place)) {
        X509_CRL_free(list);
        return td_fail(err, TD_FAILED, "cannot sign a revocation list: %s", td_openssl_reason());
    }
    if (place + 1 < sk_X509_CRL_num(lists))
        X509_CRL_free(sk_X509_CRL_delete(lists, place + 1));
    ERR_clear_error();
    return TD_OK;
}
