#include "common/net/revocations.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

#include "common/file.h"
#include "common/memory.h"
#include "common/text.h"

enum {
    MAX_FILE_BYTES = 64 << 20
};

static td_status parse(const char *path, const char *bytes, size_t size, td_crls *lists,
                       td_error *err)
{
    const unsigned char *next = (const unsigned char *)bytes;
    X509_CRL *list = d2i_X509_CRL(NULL, &next, (long)size);
    ERR_clear_error();
    if (list) {
        sk_X509_CRL_push(lists, list);
        if ((const char *)next != bytes + size)
            return td_fail(err, TD_INVALID,
                           "%s has more after its revocation list; use PEM form "
                           "for several",
                           path);
        return TD_OK;
    }
    TD_AUTO_FREE char *text = NULL;
    if (td_text_decode(bytes, size, &text, NULL, err) != TD_OK)
        return td_fail(err, TD_INVALID, "%s is not a revocation list (CRL), or is damaged", path);
    static const char start[] = "-----BEGIN X509 CRL-----";
    for (const char *at = strstr(text, start); at; at = strstr(at + 1, start)) {
        BIO *source = BIO_new_mem_buf(at, -1);
        list = source ? PEM_read_bio_X509_CRL(source, NULL, NULL, NULL) : NULL;
        BIO_free(source);
        if (!list)
            return td_fail(err, TD_INVALID, "%s has a damaged revocation list: %s", path,
                           td_openssl_reason());
        sk_X509_CRL_push(lists, list);
    }
    if (sk_X509_CRL_num(lists) <= 0)
        return td_fail(err, TD_INVALID, "%s has no revocation list (CRL)", path);
    return TD_OK;
}

bool td_crl_is_from(X509_CRL *list, X509 *signer)
{
    bool good = X509_NAME_cmp(X509_CRL_get_issuer(list), X509_get_subject_name(signer)) == 0 &&
                X509_CRL_verify(list, X509_get0_pubkey(signer)) == 1;
    ERR_clear_error();
    return good;
}

td_status td_crls_read(const char *path, const td_certificates *signers, td_crls **lists,
                       td_error *err)
{
    TD_AUTO_FREE char *bytes = NULL;
    size_t size = 0;
    TD_TRY(td_file_read(path, MAX_FILE_BYTES, &bytes, &size, err));
    TD_CLEANUP(td_crls_cleanup) td_crls *found = sk_X509_CRL_new_null();
    TD_TRY(parse(path, bytes, size, found, err));
    /* Another CA's list would revoke nobody, and nobody would notice. */
    for (int i = 0; i < sk_X509_CRL_num(found); i++) {
        X509_CRL *list = sk_X509_CRL_value(found, i);
        bool known = false;
        for (int j = 0; !known && j < sk_X509_num(signers); j++)
            known = td_crl_is_from(list, sk_X509_value(signers, j));
        char issuer[256] = "";
        if (!known)
            return td_fail(err, TD_INVALID,
                           "%s has a revocation list from another CA, '%s', which the 'ca' file "
                           "does not hold",
                           path,
                           X509_NAME_oneline(X509_CRL_get_issuer(list), issuer, sizeof issuer));
    }
    *lists = TD_TAKE(found);
    return TD_OK;
}

const ASN1_TIME *td_crls_find(const td_crls *lists, X509 *certificate)
{
    for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
        X509_REVOKED *entry = NULL;
        /* It compares the issuer too. 2 would be a certificate that is no longer on hold. */
        if (X509_CRL_get0_by_cert(sk_X509_CRL_value(lists, i), &entry, certificate) == 1)
            return X509_REVOKED_get0_revocationDate(entry);
    }
    return NULL;
}

td_revocation_facts td_crls_describe(const td_crls *lists)
{
    td_revocation_facts facts = {0};
    for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
        X509_CRL *list = sk_X509_CRL_value(lists, i);
        facts.count += (size_t)TD_MAX(sk_X509_REVOKED_num(X509_CRL_get_REVOKED(list)), 0);
        time_t due = td_pem_time(X509_CRL_get0_nextUpdate(list));
        if (due && (!facts.next_update || due < facts.next_update))
            facts.next_update = due;
    }
    return facts;
}
