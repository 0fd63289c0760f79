/* A CA in memory: it signs certificates and revocation lists. */
#pragma once

#include "common/net/revocations.h"

enum {
    TD_CA_DAYS = 3650,
    TD_CERTIFICATE_DAYS = 825,
};

/* A certificate and its private key. Zeroed, it is empty. */
typedef struct td_signer {
    X509 *certificate;
    EVP_PKEY *key;
} td_signer;

void td_signer_clear(td_signer *signer);

td_status td_authority_create(int days, td_signer *ca, td_error *err);

/* Of the certificates in the file `path`, takes the one whose key is in `key_path`. */
td_status td_authority_open(const char *path, const char *key_path, td_signer *ca, td_error *err);

/* With a new key. It ends after `days`, or with the CA if that is sooner. */
td_status td_authority_issue(const td_signer *ca, const td_identity *identity, int days,
                             td_signer *issued, td_error *err);

bool td_authority_has_issued(const td_signer *ca, X509 *certificate);

/* Replaces the CA's list among `lists`, or adds one, with a list that also has `certificates`,
 * which may be NULL. The lists of other CAs stay. */
td_status td_authority_revoke(const td_signer *ca, const td_certificates *certificates,
                              td_crls *lists, td_error *err);
