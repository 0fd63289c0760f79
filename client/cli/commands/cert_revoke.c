#include <string.h>
#include <strings.h>

#include "client/cli/cert/editing.h"
#include "common/memory.h"
#include "common/net/pem_text.h"

/* A name chooses all of a holder's certificates. It wins over a serial number of its spelling. */
static td_status choose(td_cert_folder *certs, const char *word, td_error *err)
{
    size_t count = 0;
    for (int by_serial = 0; by_serial < 2 && !count; by_serial++) {
        for (size_t i = 0; i < certs->count; i++) {
            td_cert_record *record = &certs->records[i];
            bool matches = by_serial ? strcasecmp(word, record->facts.serial) == 0
                                     : strcmp(word, record->facts.identity.name) == 0;
            record->chosen |= matches;
            count += matches;
        }
    }
    td_cert_record *none = NULL;
    return count ? TD_OK : td_cert_folder_find(certs, word, &none, err);
}

static td_status draft_list(td_cert_folder *certs, const td_signer *ca, td_error *err)
{
    TD_CLEANUP(td_certificates_cleanup) td_certificates *doomed = sk_X509_new_null();
    for (size_t i = 0; i < certs->count; i++) {
        td_cert_record *record = &certs->records[i];
        X509 *certificate = sk_X509_value(record->chain, 0);
        if (!record->chosen || record->facts.revoked || !td_authority_has_issued(ca, certificate))
            continue;
        if (!X509_add_cert(doomed, certificate, X509_ADD_FLAG_UP_REF))
            return td_fail(err, TD_FAILED, "cannot revoke: %s", td_openssl_reason());
        record->facts.revoked = true;
    }
    const char *named = certs->cluster->revocations;
    if (named && sk_X509_num(doomed) == 0)
        return TD_OK;
    if (!named)
        TD_TRY(td_cert_folder_check_free(certs, TD_CRL_FILE, "", err));
    TD_CLEANUP(td_certificates_cleanup) td_certificates *cas = NULL;
    TD_CLEANUP(td_crls_cleanup) td_crls *lists = NULL;
    TD_TRY(td_cert_folder_read_trust(certs, &cas, &lists, err));
    TD_TRY(td_authority_revoke(ca, doomed, lists, err));
    TD_AUTO_FREE char *path =
        named ? td_strdup(named) : td_cert_folder_path(certs, TD_CRL_FILE, "");
    TD_AUTO_FREE char *text = td_pem_of_crls(lists);
    return td_drafts_add_text(&certs->drafts, path, text, 0644, err);
}

static td_status check_none_is_left(const td_cert_folder *certs, td_error *err)
{
    for (size_t i = 0; i < certs->count; i++) {
        const td_cert_record *record = &certs->records[i];
        if (record->chosen && record->trusted && !record->facts.revoked)
            return td_fail(err, TD_FAILED,
                           "the certificate %s of '%s' is not revoked: another of the cluster's "
                           "CAs issued it, and must revoke it",
                           record->facts.serial, record->facts.identity.name);
    }
    return TD_OK;
}

static td_status run(td_job *job, td_error *err)
{
    const char *word = td_job_argument(job, 0);
    TD_CLEANUP(td_cert_folder_close) td_cert_folder certs = {0};
    TD_CLEANUP(td_signer_clear) td_signer ca = {0};
    TD_TRY(td_cert_folder_open(&certs, job, err));
    TD_TRY(td_cert_folder_open_ca(&certs, &ca, err));
    TD_TRY(choose(&certs, word, err));
    td_cluster_edit edit = {.add_revocations = !certs.cluster->revocations};
    if (td_job_flag(job, TD_FLAG_REMOVE)) {
        size_t index = 0;
        TD_TRY(td_cluster_find(certs.cluster, word, &index, err));
        edit.remove_worker = word;
    }
    TD_TRY(draft_list(&certs, &ca, err));
    if (edit.add_revocations || edit.remove_worker)
        TD_TRY(td_cluster_edit_draft(&certs, &edit, err));
    TD_TRY(td_drafts_commit(&certs.drafts, err));
    td_cert_folder_print(&certs, job);
    TD_TRY(check_none_is_left(&certs, err));
    fflush(stdout);
    fputs("tensorctl: this counts on each worker once it has the new files and is reloaded\n",
          stderr);
    return TD_OK;
}

const td_command td_command_cert_revoke = {
    .name = "cert revoke",
    .usage = "NAME|SERIAL",
    .summary = "revoke a holder's certificates, or one of them",
    .details = "It adds them to the revocation list, for good. Then give each host a new bundle,\n"
               "and reload its workers: they end the connections that rest on them.",
    .examples = "tensorctl cert revoke alice\n"
                "tensorctl cert revoke w2 --remove",
    .least = 1,
    .most = 1,
    .flags = TD_WITH(REMOVE),
    .traits = TD_OFFLINE | TD_NOT_IN_BATCH,
    .run = run,
};
