/* The cluster file: where the workers are, and the certificates with which a client calls them.
 *
 *     [cluster]
 *     ca = ca.pem
 *     revocations = ca.crl
 *     certificate = admin.pem
 *     key = admin.key
 *
 *     [worker w0]
 *     address = 127.0.0.1:7000
 */
#pragma once

#include <stddef.h>

#include "common/error.h"

enum {
    TD_MAX_WORKERS = 1024
};

typedef struct td_cluster_worker {
    char *name;
    char *address;
} td_cluster_worker;

/* Relative paths have been resolved against the file's folder. */
typedef struct td_cluster {
    char *path;
    char *ca;
    char *revocations; /* NULL for none */
    char *certificate; /* this and the key are NULL in a file that only workers read */
    char *key;
    td_cluster_worker *workers; /* in the file's order */
    size_t count;
} td_cluster;

td_status td_cluster_read(const char *path, td_cluster **cluster, td_error *err);
void td_cluster_free(td_cluster *cluster);

/* An unknown worker is TD_NOT_FOUND, with a suggestion. */
td_status td_cluster_find(const td_cluster *cluster, const char *name, size_t *index,
                          td_error *err);
