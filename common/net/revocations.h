/* Certificate revocation lists (CRLs). For the transport's own use, and the CA's.
 *
 * OpenSSL's own check is not used: it refuses everyone once a list is out of date, and everyone
 * whose CA has no list. Here a list holds until it is replaced. */
#pragma once

#include "common/net/pem.h"

typedef STACK_OF(X509_CRL) td_crls;

/* One list in DER form, or any number in PEM form. One of `signers` must have signed each. */
td_status td_crls_read(const char *path, const td_certificates *signers, td_crls **lists,
                       td_error *err);

bool td_crl_is_from(X509_CRL *list, X509 *signer);

/* When the certificate was revoked, or NULL. `lists` may be NULL. */
const ASN1_TIME *td_crls_find(const td_crls *lists, X509 *certificate);

td_revocation_facts td_crls_describe(const td_crls *lists);

static inline void td_crls_cleanup(td_crls **lists)
{
    sk_X509_CRL_pop_free(*lists, X509_CRL_free);
}
