/* Creating a cluster's CA, and issuing certificates from it. All arguments but the identity are
 * paths of PEM files. Keys are readable by their owner alone, from the start. */
#pragma once

#include "common/net/tls.h"

td_status td_certificate_create_ca(const char *ca, const char *ca_key, td_error *err);

td_status td_certificate_issue(const char *ca, const char *ca_key, const td_identity *identity,
                               const char *certificate, const char *key, td_error *err);

/* A revocation list with nothing in it. */
td_status td_certificate_create_crl(const char *ca, const char *ca_key, const char *crl,
                                    td_error *err);

/* Adds a certificate and its key to `drafts`. */
struct td_drafts;
struct td_signer;
td_status td_certificate_draft(struct td_drafts *drafts, const struct td_signer *signer,
                               const char *certificate, const char *key, td_error *err);
