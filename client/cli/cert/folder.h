/* The folder of a cluster file, as `tensorctl cert` keeps it:
 *
 *     cluster.conf, ca.pem, ca.crl    what every host gets
 *     ca.key                          what none gets
 *     NAME.pem, NAME.key              each holder's present certificate
 *     issued/SERIAL.pem               every certificate, so that a replaced one can be revoked
 */
#pragma once

#include "client/cli/job.h"
#include "common/drafts.h"
#include "common/net/authority.h"
#include "common/net/chain.h"
#include "common/provision.h"

typedef struct td_cert_record {
    td_certificates *chain; /* the certificate, and then any intermediates */
    td_certificate_facts facts;
    bool current; /* it is NAME.pem */
    bool trusted; /* by the cluster's CAs, dates and revocations aside */
    bool chosen;  /* for td_cert_folder_print() */
} td_cert_record;

/* Zeroed, it is closed. */
typedef struct td_cert_folder {
    char *folder;
    int lock; /* 0 for none */
    td_cluster *cluster;
    td_certificates *intermediates; /* of all records */
    td_cert_record *records;        /* by name, and then oldest first */
    size_t count;
    size_t capacity;
    td_drafts drafts; /* the changes, until they are committed */
} td_cert_folder;

/* Waits until no other `tensorctl cert` works in the folder. It reads nothing. */
td_status td_cert_folder_lock(td_cert_folder *certs, const td_job *job, const char *folder,
                              td_error *err);

/* Locks and reads the folder of the job's cluster file. */
td_status td_cert_folder_open(td_cert_folder *certs, const td_job *job, td_error *err);
void td_cert_folder_close(td_cert_folder *certs);

/* "FOLDER/NAMESUFFIX". Free it. */
char *td_cert_folder_path(const td_cert_folder *certs, const char *name, const char *suffix);

/* Fails if that file exists. */
td_status td_cert_folder_check_free(const td_cert_folder *certs, const char *name,
                                    const char *suffix, td_error *err);

/* A holder's present certificate. */
td_status td_cert_folder_find(const td_cert_folder *certs, const char *name,
                              td_cert_record **record, td_error *err);

td_status td_cert_folder_open_ca(const td_cert_folder *certs, td_signer *ca, td_error *err);

/* The cluster's CA certificates, and its revocation lists, of which there may be none. */
td_status td_cert_folder_read_trust(const td_cert_folder *certs, td_certificates **cas,
                                    td_crls **lists, td_error *err);

/* Drafts a new certificate and key as the holder's present ones, and adds its record, chosen. It
 * moves the records. */
td_status td_cert_folder_issue(td_cert_folder *certs, const td_signer *ca, td_identity identity,
                               int days, td_error *err);

/* Prints the chosen records. */
void td_cert_folder_print(const td_cert_folder *certs, const td_job *job);

/* Reads --days. Without it, `*days` stays as it is. */
td_status td_cert_days(const td_job *job, int *days, td_error *err);
