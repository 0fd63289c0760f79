/* Creating a cluster's CA, and issuing certificates from it. All arguments but the identity are
 * paths of PEM files. Keys are readable by their owner alone, from the start. */
#pragma once

#include "common/net/tls.h"

td_status td_certificate_create_ca(const char *ca, const char *ca_key, td_error *err);

td_status td_certificate_issue(const char *ca, const char *ca_key, const td_identity *identity,
                               const char *certificate, const char *key, td_error *err);
