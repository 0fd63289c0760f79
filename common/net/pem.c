#include "common/net/pem.h"

#include <openssl/decoder.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/memory.h"
#include "common/text.h"

#ifdef TD_OWN_OPENSSL
/* The system's openssl.cnf is for the system's OpenSSL. It may name modules that ours cannot load,
 * and algorithms that it lacks. */
__attribute__((constructor)) static void ignore_system_config(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
}
#endif

const char *td_openssl_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "unknown cause";
}

static td_status read_pem(const char *path, char **text, td_error *err)
{
    TD_AUTO_FREE char *bytes = NULL;
    size_t size = 0;
    TD_TRY(td_file_read(path, TD_MAX_TEXT_FILE_BYTES, &bytes, &size, err));
    /* The start of an ASN.1 sequence of over 127 bytes. */
    bool binary = size > 1 && bytes[0] == 0x30 && (bytes[1] & 0xfc) == 0x80;
    td_status status = binary ? TD_INVALID : td_text_decode(bytes, size, text, NULL, err);
    OPENSSL_cleanse(bytes, size);
    if (binary)
        return td_fail(err, TD_INVALID, "%s is in DER or PKCS #12 form; convert it to PEM", path);
    if (status != TD_OK)
        td_error_prefix(err, "%s", path);
    return status;
}

td_status td_pem_read_certificates(const char *path, td_certificates **list, td_error *err)
{
    TD_AUTO_FREE char *text = NULL;
    TD_TRY(read_pem(path, &text, err));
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

/* Root may share a key with a group, which is how services and containers often get theirs. */
static td_status check_private(const char *path, td_error *err)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return td_file_fail(path, err);
    mode_t forbidden = file.st_uid == 0 ? S_IWGRP | S_IRWXO : S_IRWXG | S_IRWXO;
    if (S_ISREG(file.st_mode) && (file.st_mode & forbidden))
        return td_fail(
            err, TD_DENIED,
            "the key %s is open to others (mode %04o); 'chmod 600' it, and replace it if "
            "anyone may have read it",
            path, file.st_mode & 07777);
    return TD_OK;
}

td_status td_pem_read_key(const char *path, X509 *certificate, const char *certificate_path,
                          EVP_PKEY **key, td_error *err)
{
    TD_AUTO_FREE char *text = NULL;
    TD_TRY(read_pem(path, &text, err));
    TD_CLEANUP(td_key_cleanup) EVP_PKEY *found = NULL;
    td_status status = parse_key(text, path, certificate, certificate_path, &found, err);
    OPENSSL_cleanse(text, strlen(text));
    TD_TRY(status);
    TD_TRY(check_private(path, err));
    *key = TD_TAKE(found);
    return TD_OK;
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

static td_status identity_in_subject(X509 *certificate, td_identity *identity, td_error *err)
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
        roles += subject_part(subject, index, unit) && td_role_find(unit, &identity->role);
    }
    if (roles != 1)
        return td_fail(err, TD_DENIED,
                       "of '%s' needs one role (OU): viewer, client, worker or admin",
                       identity->name);
    return TD_OK;
}

/* `text` is "ROLE/NAME". */
static bool parse_uri(const char *text, size_t length, td_identity *identity)
{
    char copy[2 * TD_WORKER_SIZE];
    if (length >= sizeof copy || memchr(text, '\0', length))
        return false;
    snprintf(copy, sizeof copy, "%.*s", (int)length, text);
    char *name = copy;
    const char *role = strsep(&name, "/");
    td_error ignored;
    if (!name || !td_role_find(role, &identity->role) || td_worker_check(name, &ignored) != TD_OK)
        return false;
    snprintf(identity->name, sizeof identity->name, "%s", name);
    return true;
}

td_status td_pem_identity(X509 *certificate, td_identity *identity, td_error *err)
{
    static const char scheme[] = "tensord://";
    const size_t skip = sizeof scheme - 1;
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    int found = 0;
    bool good = true;
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        if (name->type != GEN_URI)
            continue;
        const char *text = (const char *)ASN1_STRING_get0_data(name->d.uniformResourceIdentifier);
        size_t length = (size_t)ASN1_STRING_length(name->d.uniformResourceIdentifier);
        if (length >= skip && memcmp(text, scheme, skip) == 0)
            good = ++found == 1 && parse_uri(text + skip, length - skip, identity);
    }
    GENERAL_NAMES_free(names);
    if (!good)
        return td_fail(err, TD_DENIED, "needs one URI of the form tensord://ROLE/NAME");
    return found ? TD_OK : identity_in_subject(certificate, identity, err);
}

td_date_words td_date_text(time_t time)
{
    td_date_words words = {"an unreadable date"};
    struct tm parts;
    if (gmtime_r(&time, &parts))
        strftime(words.text, sizeof words.text, "%Y-%m-%d %H:%M UTC", &parts);
    return words;
}

time_t td_pem_time(const ASN1_TIME *time)
{
    struct tm parts;
    return time && ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

td_certificate_facts td_pem_describe(X509 *certificate)
{
    td_certificate_facts facts = {
        .not_before = td_pem_time(X509_get0_notBefore(certificate)),
        .not_after = td_pem_time(X509_get0_notAfter(certificate)),
    };
    td_error ignored;
    if (td_pem_identity(certificate, &facts.identity, &ignored) != TD_OK)
        facts.identity = (td_identity){0};
    const ASN1_INTEGER *serial = X509_get0_serialNumber(certificate);
    size_t length = TD_MIN((size_t)ASN1_STRING_length(serial), (sizeof facts.serial - 1) / 2);
    for (size_t i = 0; i < length; i++)
        snprintf(facts.serial + 2 * i, 3, "%02X", ASN1_STRING_get0_data(serial)[i]);
    return facts;
}
