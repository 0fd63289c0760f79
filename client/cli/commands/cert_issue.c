#include <string.h>
#include <strings.h>

#include "client/cli/cert/editing.h"
#include "common/memory.h"
#include "common/net/address.h"

static td_status read_identity(const td_job *job, td_identity *identity, td_error *err)
{
    const char *name = td_job_argument(job, 0);
    const char *role = td_job_flag(job, TD_FLAG_ROLE);
    const char *address = td_job_flag(job, TD_FLAG_ADDRESS);
    if (td_worker_check(name, err) != TD_OK)
        return td_fail(err, TD_INVALID,
                       "'%.100s' is not a name: a letter, then up to %d letters, digits, '_', '-' "
                       "and '.'",
                       name, TD_WORKER_SIZE - 2);
    if (strcasecmp(name, "ca") == 0 || strcasecmp(name, "cluster") == 0)
        return td_fail(err, TD_INVALID, "the name '%s' is taken by the cluster's own files", name);
    snprintf(identity->name, sizeof identity->name, "%s", name);
    identity->role = TD_ROLE_WORKER;
    if (!role && !address)
        return td_fail(err, TD_INVALID,
                       "give --address HOST:PORT for a worker, or --role viewer, client or admin");
    if (role && !td_role_find(role, &identity->role))
        return td_fail(err, TD_INVALID, "'%.100s' is not viewer, client, worker or admin", role);
    if (address && identity->role != TD_ROLE_WORKER)
        return td_fail(err, TD_INVALID, "only a worker has an --address");
    return address ? td_address_check_dialable(address, err) : TD_OK;
}

/* Says whether the worker has yet to be listed. */
static td_status check_listing(const td_cluster *cluster, const td_identity *identity,
                               const char *address, bool *is_new, td_error *err)
{
    *is_new = identity->role == TD_ROLE_WORKER;
    for (size_t i = 0; i < cluster->count; i++) {
        const td_cluster_worker *worker = &cluster->workers[i];
        bool same_name = strcmp(worker->name, identity->name) == 0;
        bool same_address = address && strcasecmp(worker->address, address) == 0;
        if (same_name ? identity->role != TD_ROLE_WORKER || (address && !same_address)
                      : same_address)
            return td_fail(err, TD_INVALID, "%s already has the worker %s at %s", cluster->path,
                           worker->name, worker->address);
        *is_new &= !same_name;
    }
    if (*is_new && !address)
        return td_fail(err, TD_INVALID, "%s is not in %s: give its --address HOST:PORT",
                       identity->name, cluster->path);
    if (*is_new && cluster->count == TD_MAX_WORKERS)
        return td_fail(err, TD_LIMIT, "the cluster is at its limit of %d workers", TD_MAX_WORKERS);
    return TD_OK;
}

static td_status check_name_is_free(const td_cert_folder *certs, const char *name, td_error *err)
{
    td_cert_record *record = NULL;
    if (td_cert_folder_find(certs, name, &record, err) != TD_OK) {
        TD_TRY(td_cert_folder_check_free(certs, name, ".pem", err));
        return td_cert_folder_check_free(certs, name, ".key", err);
    }
    if (record->facts.revoked)
        return TD_OK;
    return td_fail(err, TD_INVALID, "%s has a certificate; 'tensorctl cert renew %s' replaces it",
                   name, name);
}

static td_status finish(td_cert_folder *certs, const td_job *job, const td_signer *ca,
                        td_error *err)
{
    TD_TRY(td_drafts_commit(&certs->drafts, err));
    td_cert_folder_print(certs, job);
    time_t end = td_pem_time(X509_get0_notAfter(ca->certificate));
    if (certs->records[certs->count - 1].facts.not_after == end)
        fprintf(stderr, "tensorctl: no certificate outlasts the CA, which expires on %s\n",
                td_date_text(end).text);
    return TD_OK;
}

static td_status issue(td_job *job, td_error *err)
{
    td_identity identity;
    int days = TD_CERTIFICATE_DAYS;
    TD_TRY(read_identity(job, &identity, err));
    TD_TRY(td_cert_days(job, &days, err));
    TD_CLEANUP(td_cert_folder_close) td_cert_folder certs = {0};
    TD_CLEANUP(td_signer_clear) td_signer ca = {0};
    TD_TRY(td_cert_folder_open(&certs, job, err));
    TD_TRY(td_cert_folder_open_ca(&certs, &ca, err));
    td_cluster_edit edit = {identity.name, td_job_flag(job, TD_FLAG_ADDRESS)};
    bool is_new = false;
    TD_TRY(check_name_is_free(&certs, identity.name, err));
    TD_TRY(check_listing(certs.cluster, &identity, edit.address, &is_new, err));
    if (is_new)
        TD_TRY(td_cluster_edit_draft(&certs, &edit, err));
    TD_TRY(td_cert_folder_issue(&certs, &ca, identity, days, err));
    return finish(&certs, job, &ca, err);
}

static td_status renew(td_job *job, td_error *err)
{
    int days = TD_CERTIFICATE_DAYS;
    TD_TRY(td_cert_days(job, &days, err));
    TD_CLEANUP(td_cert_folder_close) td_cert_folder certs = {0};
    TD_CLEANUP(td_signer_clear) td_signer ca = {0};
    TD_TRY(td_cert_folder_open(&certs, job, err));
    TD_TRY(td_cert_folder_open_ca(&certs, &ca, err));
    for (size_t i = 0; i < job->line.count; i++) {
        const char *name = td_job_argument(job, i);
        td_cert_record *record = NULL;
        TD_TRY(td_cert_folder_find(&certs, name, &record, err));
        if (record->facts.revoked)
            return td_fail(err, TD_DENIED,
                           "the certificate of '%s' is revoked; 'tensorctl cert issue' lets its "
                           "holder in again",
                           name);
        if (!record->chosen)
            TD_TRY(td_cert_folder_issue(&certs, &ca, record->facts.identity, days, err));
    }
    return finish(&certs, job, &ca, err);
}

const td_command td_command_cert_issue = {
    .name = "cert issue",
    .usage = "NAME --address HOST:PORT | --role ROLE",
    .summary = "make a certificate for a worker or a person",
    .details = "It writes NAME.pem and NAME.key beside the cluster file, and adds a worker to\n"
               "that file. A certificate lasts 825 days, and no longer than its CA.",
    .examples = "tensorctl cert issue w0 --address node1.example.org:7000\n"
                "tensorctl cert issue alice --role client --days 90",
    .least = 1,
    .most = 1,
    .flags = TD_WITH(ROLE) | TD_WITH(ADDRESS) | TD_WITH(DAYS),
    .traits = TD_OFFLINE | TD_NOT_IN_BATCH,
    .run = issue,
};

const td_command td_command_cert_renew = {
    .name = "cert renew",
    .usage = "NAME...",
    .summary = "replace certificates and their keys with new ones",
    .details = "The old ones stay valid until they expire or are revoked, so hosts can change\n"
               "over one at a time. A certificate lasts 825 days, and no longer than its CA.",
    .examples = "tensorctl cert renew w0 w1 admin",
    .least = 1,
    .most = TD_ANY_NUMBER,
    .flags = TD_WITH(DAYS),
    .traits = TD_OFFLINE | TD_NOT_IN_BATCH,
    .run = renew,
};
