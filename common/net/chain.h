/* Judging a certificate by the CAs and revocation lists of a store. For the transport's own use,
 * and the CA's. Messages go after "the certificate ". */
#pragma once

#include "common/memory.h"
#include "common/net/revocations.h"

/* A store of the CAs in the file `ca`, and of the lists in `revocations`, which may be NULL. Those
 * may also come from `intermediates`, which may be NULL too. Messages name the file. */
td_status td_chain_store(const char *ca, const char *revocations,
                         const td_certificates *intermediates, X509_STORE **store,
                         td_revocation_facts *facts, td_error *err);

/* Why a chain did not verify. */
td_status td_chain_explain(X509_STORE_CTX *chain, td_error *err);

/* For a chain that has verified. Sets its error if any of it is revoked. */
td_status td_chain_check_revocations(X509_STORE_CTX *chain, td_error *err);

typedef enum td_chain_time {
    TD_CHAIN_NOW,
    TD_CHAIN_WHENEVER, /* the dates do not count */
} td_chain_time;

/* `facts` may be NULL. It is filled whether or not the certificate is good. */
td_status td_chain_verify(X509_STORE *store, X509 *certificate, td_certificates *intermediates,
                          td_chain_time when, td_certificate_facts *facts, td_error *err);

/* Whether the key usages allow what the role needs: dialling, and for a worker accepting too. */
td_status td_chain_check_usage(X509 *certificate, td_role role, td_error *err);

TD_DEFINE_CLEANUP(td_store_cleanup, X509_STORE *, X509_STORE_free)
