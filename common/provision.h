/* The files of a cluster that is made on the spot. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/error.h"

#define TD_CLUSTER_FILE "cluster.conf"
#define TD_CRL_FILE "ca.crl"

/* The [cluster] section for files of the usual names. `holder` is NULL for a worker. Free it. */
char *td_cluster_head(bool revocations, const char *holder);

/* Writes a new CA (ca.pem, ca.key, ca.crl), a certificate and key for "admin" and for each of the
 * workers w0, w1 and so on, and last the cluster file. It replaces any that are there. */
td_status td_provision(const char *folder, char *const *addresses, size_t count, td_error *err);
