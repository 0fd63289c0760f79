#include <unistd.h>

#include "client/cli/cert/folder.h"
#include "client/cli/folder.h"
#include "common/file.h"
#include "common/memory.h"
#include "common/net/certificate.h"
#include "common/net/pem_text.h"
#include "common/provision.h"

static bool has(const td_cert_folder *certs, const char *name, const char *suffix)
{
    td_error ignored;
    return td_cert_folder_check_free(certs, name, suffix, &ignored) != TD_OK;
}

/* Leaves `ca` empty for a CA whose key is elsewhere. */
static td_status find_or_make_ca(td_cert_folder *certs, const td_job *job, td_signer *ca,
                                 td_error *err)
{
    TD_AUTO_FREE char *path = td_cert_folder_path(certs, "ca", ".pem");
    TD_AUTO_FREE char *key = td_cert_folder_path(certs, "ca", ".key");
    TD_AUTO_FREE char *crl = td_cert_folder_path(certs, TD_CRL_FILE, "");
    if (!has(certs, "ca", ".pem")) {
        int days = TD_CA_DAYS;
        TD_TRY(td_cert_days(job, &days, err));
        TD_TRY(td_cert_folder_check_free(certs, "ca", ".key", err));
        TD_TRY(td_cert_folder_check_free(certs, TD_CRL_FILE, "", err));
        TD_TRY(td_authority_create(days, ca, err));
        return td_certificate_draft(&certs->drafts, ca, path, key, err);
    }
    if (td_job_flag(job, TD_FLAG_DAYS))
        return td_fail(err, TD_INVALID, "--days is for a new CA, and %s exists", path);
    TD_CLEANUP(td_store_cleanup) X509_STORE *store = NULL;
    td_revocation_facts facts;
    TD_TRY(
        td_chain_store(path, has(certs, TD_CRL_FILE, "") ? crl : NULL, NULL, &store, &facts, err));
    return has(certs, "ca", ".key") ? td_authority_open(path, key, ca, err) : TD_OK;
}

static td_status draft_empty_crl(td_cert_folder *certs, const td_signer *ca, td_error *err)
{
    TD_CLEANUP(td_crls_cleanup) td_crls *lists = sk_X509_CRL_new_null();
    TD_TRY(td_authority_revoke(ca, NULL, lists, err));
    TD_AUTO_FREE char *path = td_cert_folder_path(certs, TD_CRL_FILE, "");
    TD_AUTO_FREE char *text = td_pem_of_crls(lists);
    return td_drafts_add_text(&certs->drafts, path, text, 0644, err);
}

static td_status run(td_job *job, td_error *err)
{
    const char *typed = td_job_argument(job, 0);
    if (!*typed)
        return td_fail(err, TD_INVALID, "the folder's name is empty");
    TD_TRY(td_folder_make(typed, err));
    TD_AUTO_FREE char *folder = realpath(typed, NULL);
    if (!folder)
        return td_file_fail(typed, err);
    TD_CLEANUP(td_cert_folder_close) td_cert_folder certs = {0};
    TD_CLEANUP(td_signer_clear) td_signer ca = {0};
    TD_TRY(td_cert_folder_lock(&certs, job, folder, err));
    TD_TRY(td_cert_folder_check_free(&certs, TD_CLUSTER_FILE, "", err));
    TD_TRY(find_or_make_ca(&certs, job, &ca, err));

    bool has_crl = has(&certs, TD_CRL_FILE, "");
    if (ca.key && !has_crl)
        TD_TRY(draft_empty_crl(&certs, &ca, err));
    if (ca.key && !(has(&certs, "admin", ".pem") && has(&certs, "admin", ".key"))) {
        TD_TRY(td_cert_folder_check_free(&certs, "admin", ".pem", err));
        TD_TRY(td_cert_folder_check_free(&certs, "admin", ".key", err));
        TD_TRY(td_cert_folder_issue(&certs, &ca, (td_identity){"admin", TD_ROLE_ADMIN},
                                    TD_CERTIFICATE_DAYS, err));
    }
    TD_AUTO_FREE char *path = td_cert_folder_path(&certs, TD_CLUSTER_FILE, "");
    TD_AUTO_FREE char *text = td_cluster_head(ca.key || has_crl, "admin");
    TD_TRY(td_drafts_add_text(&certs.drafts, path, text, 0644, err));
    TD_TRY(td_drafts_commit(&certs.drafts, err));
    td_folder_print_cluster(path, job->json);
    return TD_OK;
}

const td_command td_command_cert_init = {
    .name = "cert init",
    .usage = "DIR",
    .summary = "make a CA, an admin's certificate and a cluster file",
    .details = "It prints a line that sets TENSORD_CLUSTER, by which the other cert commands\n"
               "find DIR. It replaces no file. To use an existing CA, first put its ca.pem in\n"
               "DIR, with ca.key and ca.crl if you have them. A new CA lasts 3650 days.",
    .examples = "eval \"$(tensorctl cert init ~/cluster)\"",
    .least = 1,
    .most = 1,
    .flags = TD_WITH(DAYS),
    .traits = TD_OFFLINE | TD_NOT_IN_BATCH,
    .run = run,
};
