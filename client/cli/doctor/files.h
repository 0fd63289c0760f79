/* The checks of `doctor` that need no running worker. */
#pragma once

#include "client/cli/doctor/report.h"
#include "common/net/tls.h"

/* A cluster file, and a certificate with which to call its workers. Zeroed, it is empty. */
typedef struct td_cluster_access {
    td_cluster *cluster;
    td_tls *tls; /* NULL unless all files could be used */
} td_cluster_access;

void td_cluster_access_clear(td_cluster_access *cluster_access);

/* A client's cluster file, with the certificate that it names. */
td_cluster_access td_check_cluster_file(td_report *report, const char *path);

/* A worker's config file, with its cluster file and its certificate. */
td_cluster_access td_check_worker_file(td_report *report, const char *path);
