/* TLS 1.3 with certificates on both sides. A certificate's common name is its holder's name, and
 * its organisational unit is the role. */
#pragma once

#include <time.h>

#include "common/cluster.h"
#include "common/error.h"
#include "common/names.h"
#include "common/net/role.h"

typedef struct td_identity {
    char name[TD_WORKER_SIZE];
    td_role role;
} td_identity;

typedef struct td_certificate_facts {
    td_identity identity;
    char serial[48];              /* in hex, as OpenSSL prints it */
    time_t not_before, not_after; /* while it and its CAs are all valid */
    bool revoked;                 /* it, or one of its CAs */
} td_certificate_facts;

typedef struct td_revocation_facts {
    size_t count;
    time_t next_update; /* when a newer list is due, or 0. The old one holds after that. */
} td_revocation_facts;

/* "2030-01-02 03:04 UTC". `.text` lives to the end of the statement. */
typedef struct td_date_words {
    char text[32];
} td_date_words;
td_date_words td_date_text(time_t time);

/* One's own certificate and key, and the CA to trust. It serves for dialling and for accepting. */
typedef struct td_tls td_tls;

/* The arguments are paths of PEM files. Messages name the file and what is wrong with it. With a
 * NULL certificate and key, every worker refuses the connection. */
td_status td_tls_new(const char *ca, const char *certificate, const char *key, td_tls **tls,
                     td_error *err);
/* The same with the cluster's CA and revocations. */
td_status td_tls_open(const td_cluster *cluster, const char *certificate, const char *key,
                      td_tls **tls, td_error *err);
void td_tls_free(td_tls *tls);

/* Gives `tls` the contents of `fresh`, which it takes. Connections go on with what they had. */
void td_tls_replace(td_tls *tls, td_tls *fresh);

const td_identity *td_tls_identity(const td_tls *tls);
td_certificate_facts td_tls_describe(const td_tls *tls); /* zeros without a certificate */
td_revocation_facts td_tls_revocations(const td_tls *tls);

/* Checks one's own certificate as a peer would: TD_DENIED if it is out of date, revoked, from
 * another CA or not meant for its role. Loading leaves this out, to start faster. */
td_status td_tls_check(const td_tls *tls, td_error *err);

/* Whether `fresh` has the same certificate as `tls`, and a CA that signed it. */
bool td_tls_keeps_certificate(const td_tls *tls, const td_tls *fresh);
