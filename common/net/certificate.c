#include "common/net/certificate.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/memory.h"
#include "common/net/pem.h"

enum {
    CA_DAYS = 3650,
    CERTIFICATE_DAYS = 825,
    CLOCK_SLACK_SECONDS = 3600, /* a host whose clock is behind still accepts a new certificate */
};

typedef struct extension {
    int nid;
    const char *value;
} extension;

typedef struct profile {
    int days;
    extension extensions[6]; /* ends with a NULL value */
} profile;

static const profile ca_profile = {
    CA_DAYS,
    {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
    },
};

static const profile member_profile = {
    CERTIFICATE_DAYS,
    {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth,clientAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid,issuer"},
    },
};

static void certificate_cleanup(X509 **certificate)
{
    X509_free(*certificate);
}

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

static bool fill(X509 *certificate, EVP_PKEY *key, const char *name, const char *unit, int days)
{
    uint64_t serial;
    return RAND_bytes((unsigned char *)&serial, sizeof serial) == 1 &&
           X509_set_version(certificate, X509_VERSION_3) &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
           X509_gmtime_adj(X509_getm_notBefore(certificate), -CLOCK_SLACK_SECONDS) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
           add_to_subject(certificate, NID_organizationalUnitName, unit) &&
           add_to_subject(certificate, NID_commonName, name) && X509_set_pubkey(certificate, key);
}

/* Writes the key if there is one, else the certificate. The file appears whole or not at all. */
static td_status save(const char *path, X509 *certificate, EVP_PKEY *key, td_error *err)
{
    TD_AUTO_FREE char *draft = td_format("%s.XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return td_fail(err, TD_FAILED, "cannot write %s: %s", path, td_system_text(errno).text);
    BIO *file = BIO_new_fd(fd, BIO_NOCLOSE);
    bool good = file && (key ? PEM_write_bio_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL)
                             : PEM_write_bio_X509(file, certificate) && fchmod(fd, 0644) == 0);
    BIO_free(file);
    good = close(fd) == 0 && good && rename(draft, path) == 0;
    if (good)
        return TD_OK;
    td_error_set(err, TD_FAILED, "cannot write %s: %s", path, td_system_text(errno).text);
    unlink(draft);
    return TD_FAILED;
}

typedef struct order {
    const profile *profile;
    const char *name;
    const char *unit;
    X509 *issuer; /* NULL for a certificate that signs itself */
    EVP_PKEY *issuer_key;
} order;

static td_status make(const order *wanted, const char *path, const char *key_path, td_error *err)
{
    /* Of the key types that TLS 1.3 allows, OpenSSL signs and verifies fastest with P-256. */
    TD_CLEANUP(td_key_cleanup) EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    TD_CLEANUP(certificate_cleanup) X509 *certificate = X509_new();
    X509 *issuer = wanted->issuer ? wanted->issuer : certificate;
    if (!key || !certificate ||
        !fill(certificate, key, wanted->name, wanted->unit, wanted->profile->days) ||
        !X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) ||
        !add_extensions(certificate, issuer, wanted->profile->extensions) ||
        !X509_sign(certificate, wanted->issuer ? wanted->issuer_key : key, NULL))
        return td_fail(err, TD_FAILED, "cannot make a certificate for '%s': %s", wanted->name,
                       td_openssl_reason());
    TD_TRY(save(key_path, NULL, key, err));
    return save(path, certificate, NULL, err);
}

td_status td_certificate_create_ca(const char *ca, const char *ca_key, td_error *err)
{
    /* A name of its own lets people, and OpenSSL, tell one cluster's CA from another's. */
    td_id_source source;
    td_id_source_init(&source);
    TD_AUTO_FREE char *name = td_format("tensord CA %s", source.prefix);
    return make(&(order){.profile = &ca_profile, .name = name}, ca, ca_key, err);
}

td_status td_certificate_issue(const char *ca, const char *ca_key, const td_identity *identity,
                               const char *certificate, const char *key, td_error *err)
{
    if (identity->role == TD_ROLE_WORKER)
        TD_TRY(td_worker_check(identity->name, err));
    TD_CLEANUP(td_certificates_cleanup) td_certificates *list = NULL;
    TD_TRY(td_pem_read_certificates(ca, &list, err));
    X509 *issuer = sk_X509_value(list, 0);
    TD_CLEANUP(td_key_cleanup) EVP_PKEY *issuer_key = NULL;
    TD_TRY(td_pem_read_key(ca_key, issuer, ca, &issuer_key, err));
    order wanted = {&member_profile, identity->name, td_role_name(identity->role), issuer,
                    issuer_key};
    return make(&wanted, certificate, key, err);
}
