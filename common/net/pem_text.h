/* Writing certificates, keys and revocation lists. */
#pragma once

#include "common/net/revocations.h"

/* As PEM text. Free it with td_secret_free() if it is a key. */
char *td_pem_of_certificate(X509 *certificate);
char *td_pem_of_certificates(const td_certificates *list);
char *td_pem_of_crls(const td_crls *lists);
char *td_pem_of_key(EVP_PKEY *key);

/* Wipes and frees. */
void td_secret_free(char **text);
