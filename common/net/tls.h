/* TLS 1.3 with certificates on both sides. A certificate's common name is its holder's name, and
 * its organisational unit is the role. */
#pragma once

#include "common/error.h"
#include "common/names.h"

/* Each role may do all that those before it may. */
typedef enum td_role {
    TD_ROLE_VIEWER,
    TD_ROLE_CLIENT,
    TD_ROLE_WORKER,
    TD_ROLE_ADMIN,
} td_role;

const char *td_role_name(td_role role);

typedef struct td_identity {
    char name[TD_WORKER_SIZE];
    td_role role;
} td_identity;

/* One's own certificate and key, and the CA to trust. It serves for dialling and for accepting. */
typedef struct td_tls td_tls;

/* The arguments are paths of PEM files. Messages name the file and what is wrong with it. With a
 * NULL certificate and key, every worker refuses the connection. */
td_status td_tls_new(const char *ca, const char *certificate, const char *key, td_tls **tls,
                     td_error *err);
void td_tls_free(td_tls *tls);
const td_identity *td_tls_identity(const td_tls *tls);

/* Checks one's own certificate as a peer would: TD_DENIED if it has expired or is from another CA.
 * td_tls_new() leaves this out, to start faster. */
td_status td_tls_check(const td_tls *tls, td_error *err);
