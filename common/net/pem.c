#include "common/net/pem.h"

#include <openssl/decoder.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>
#include <strings.h>

#include "common/file.h"
#include "common/memory.h"

const char *td_openssl_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "unknown cause";
}

td_status td_pem_read_certificates(const char *path, td_certificates **list, td_error *err)
{
    TD_AUTO_FREE char *text = NULL;
    TD_TRY(td_file_read_text(path, &text, err));
    TD_CLEANUP(td_certificates_cleanup) td_certificates *found = sk_X509_new_null();
    static const char start[] = "-----BEGIN CERTIFICATE-----";
    for (const char *at = strstr(text, start); at; at = strstr(at + 1, start)) {
        BIO *source = BIO_new_mem_buf(at, -1);
        X509 *certificate = source ? PEM_read_bio_X509(source, NULL, NULL, NULL) : NULL;
        BIO_free(source);
        if (!certificate || !sk_X509_push(found, certificate)) {
            X509_free(certificate);
            return td_fail(err, TD_INVALID, "%s has a damaged certificate: %s", path,
                           td_openssl_reason());
        }
    }
    if (sk_X509_num(found) <= 0)
        return td_fail(err, TD_INVALID, "%s has no certificate in PEM form", path);
    *list = TD_TAKE(found);
    return TD_OK;
}

/* Naming the key's type spares OpenSSL setting up a decoder for every other type. */
static EVP_PKEY *decode_key(const char *text, const char *type)
{
    EVP_PKEY *key = NULL;
    OSSL_DECODER_CTX *decoder =
        OSSL_DECODER_CTX_new_for_pkey(&key, "PEM", NULL, type, EVP_PKEY_KEYPAIR, NULL, NULL);
    const unsigned char *bytes = (const unsigned char *)text;
    size_t size = strlen(text);
    if (decoder)
        OSSL_DECODER_from_data(decoder, &bytes, &size);
    OSSL_DECODER_CTX_free(decoder);
    return key;
}

/* The start of the first PEM block that holds a private key, or NULL. */
static const char *find_key(const char *text)
{
    const char *at = strstr(text, "PRIVATE KEY-----");
    while (at && at > text && at[-1] != '\n')
        at--;
    return at;
}

static td_status parse_key(const char *text, const char *path, X509 *certificate,
                           const char *certificate_path, EVP_PKEY **key, td_error *err)
{
    const char *block = find_key(text);
    if (!block)
        return td_fail(err, TD_INVALID, "%s has no private key in PEM form", path);
    if (strstr(block, "ENCRYPTED"))
        return td_fail(err, TD_INVALID, "%s needs a passphrase; remove it with 'openssl pkey'",
                       path);
    const EVP_PKEY *public = X509_get0_pubkey(certificate);
    TD_CLEANUP(td_key_cleanup)
    EVP_PKEY *found = public ? decode_key(block, EVP_PKEY_get0_type_name(public)) : NULL;
    bool matches = found && EVP_PKEY_eq(public, found) == 1;
    ERR_clear_error();
    if (!matches)
        return td_fail(err, TD_INVALID, "%s is not the key of %s", path, certificate_path);
    *key = TD_TAKE(found);
    return TD_OK;
}

td_status td_pem_read_key(const char *path, X509 *certificate, const char *certificate_path,
                          EVP_PKEY **key, td_error *err)
{
    TD_AUTO_FREE char *text = NULL;
    TD_TRY(td_file_read_text(path, &text, err));
    td_status status = parse_key(text, path, certificate, certificate_path, key, err);
    OPENSSL_cleanse(text, strlen(text));
    return status;
}

/* Copies one part of a subject, if it is printable and fits. */
static bool subject_part(const X509_NAME *subject, int index, char text[TD_WORKER_SIZE])
{
    unsigned char *utf8 = NULL;
    int length =
        ASN1_STRING_to_UTF8(&utf8, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
    bool good = length > 0 && length < TD_WORKER_SIZE;
    for (int i = 0; good && i < length; i++)
        good = utf8[i] >= ' ' && utf8[i] != 0x7f;
    if (good) {
        memcpy(text, utf8, (size_t)length);
        text[length] = '\0';
    }
    OPENSSL_free(utf8);
    return good;
}

td_status td_pem_identity(X509 *certificate, td_identity *identity, td_error *err)
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (index < 0 || X509_NAME_get_index_by_NID(subject, NID_commonName, index) >= 0 ||
        !subject_part(subject, index, identity->name))
        return td_fail(err, TD_DENIED, "needs one name (CN) of up to %d printable bytes",
                       TD_WORKER_SIZE - 1);

    /* An existing CA may add units of its own. */
    int roles = 0;
    index = -1;
    while ((index = X509_NAME_get_index_by_NID(subject, NID_organizationalUnitName, index)) >= 0) {
        char unit[TD_WORKER_SIZE];
        if (!subject_part(subject, index, unit))
            continue;
        for (td_role role = TD_ROLE_VIEWER; role <= TD_ROLE_ADMIN; role++) {
            if (strcasecmp(unit, td_role_name(role)) == 0) {
                identity->role = role;
                roles++;
            }
        }
    }
    if (roles != 1)
        return td_fail(err, TD_DENIED,
                       "of '%s' needs one role (OU): viewer, client, worker or admin",
                       identity->name);
    return TD_OK;
}
