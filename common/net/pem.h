/* Reading certificates and keys. For the transport's own use. */
#pragma once

#include <openssl/x509.h>

#include "common/memory.h"
#include "common/net/tls.h"

typedef STACK_OF(X509) td_certificates;

/* All the certificates of a file, and at least one. */
td_status td_pem_read_certificates(const char *path, td_certificates **list, td_error *err);

/* The key that belongs to `certificate`, which came from `certificate_path`. A file that others
 * can read is TD_DENIED. */
td_status td_pem_read_key(const char *path, X509 *certificate, const char *certificate_path,
                          EVP_PKEY **key, td_error *err);

/* The name and role in a certificate: in its URI tensord://ROLE/NAME, or else in its subject. The
 * message goes after "the certificate ". */
td_status td_pem_identity(X509 *certificate, td_identity *identity, td_error *err);

/* What the certificate says by itself. The name is empty if it has no identity. */
td_certificate_facts td_pem_describe(X509 *certificate);

time_t td_pem_time(const ASN1_TIME *time); /* 0 for NULL */

/* Why OpenSSL last failed. Clears its queue of errors. */
const char *td_openssl_reason(void);

static inline void td_certificates_cleanup(td_certificates **list)
{
    sk_X509_pop_free(*list, X509_free);
}

TD_DEFINE_CLEANUP(td_key_cleanup, EVP_PKEY *, EVP_PKEY_free)
