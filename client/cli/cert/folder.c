#include "client/cli/cert/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/grid.h"
#include "client/cli/output.h"
#include "client/cli/process.h"
#include "common/clock.h"
#include "common/date.h"
#include "common/file.h"
#include "common/memory.h"
#include "common/net/certificate.h"
#include "common/net/pem_text.h"
#include "common/suggest.h"

enum {
    MAX_DAYS = 36500
};

char *td_cert_folder_path(const td_cert_folder *certs, const char *name, const char *suffix)
{
    return td_format("%s/%s%s", certs->folder, name, suffix);
}

td_status td_cert_folder_lock(td_cert_folder *certs, const td_job *job, const char *folder,
                              td_error *err)
{
    certs->folder = td_strdup(folder);
    certs->drafts.durable = true;
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return td_file_fail(folder, err);
    certs->lock = fd;
    int64_t deadline = td_deadline_after((uint64_t)(TD_MIN(job->timeout, 1e9) * TD_SECOND));
    /* Some network file systems cannot lock a folder, and fail with another error. */
    while (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (td_now() >= deadline)
            return td_fail(err, TD_TIMEOUT, "another 'tensorctl cert' is still at work in %s",
                           folder);
        td_process_pause();
    }
    return TD_OK;
}

/* Takes the chain. `file` is its name in the folder itself, or "". */
static td_cert_record *add_record(td_cert_folder *certs, td_certificates *chain, const char *file)
{
    X509 *certificate = sk_X509_value(chain, 0);
    td_cert_record added = {chain, td_pem_describe(certificate)};
    TD_AUTO_FREE char *own_file = td_format("%s.pem", added.facts.identity.name);
    added.current = strcmp(file, own_file) == 0;
    for (int i = 1; i < sk_X509_num(chain); i++)
        X509_add_cert(certs->intermediates, sk_X509_value(chain, i),
                      X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP);
    for (size_t i = 0; i < certs->count; i++) {
        td_cert_record *known = &certs->records[i];
        if (X509_cmp(sk_X509_value(known->chain, 0), certificate) == 0) {
            known->current |= added.current;
            td_certificates_cleanup(&chain);
            return known;
        }
    }
    TD_RESERVE(certs->records, certs->capacity, certs->count + 1);
    certs->records[certs->count] = added;
    return &certs->records[certs->count++];
}

/* One bad file must not keep the others from being revoked, so it only gets a warning. */
static void read_record(td_cert_folder *certs, const char *path, const char *file)
{
    TD_CLEANUP(td_certificates_cleanup) td_certificates *chain = NULL;
    td_identity identity;
    td_error err;
    if (td_pem_read_certificates(path, &chain, &err) == TD_OK) {
        if (X509_check_ca(sk_X509_value(chain, 0)))
            return;
        if (td_pem_identity(sk_X509_value(chain, 0), &identity, &err) == TD_OK) {
            add_record(certs, TD_TAKE(chain), file);
            return;
        }
        td_error_set(&err, err.status, "%s: the certificate %s", path, err.message);
    }
    td_error_prefix(&err, "passing over a file");
    td_print_error(err.message);
}

static int is_pem(const struct dirent *entry)
{
    const char *dot = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && dot && strcmp(dot, ".pem") == 0;
}

static td_status read_records(td_cert_folder *certs, const char *subfolder, td_error *err)
{
    TD_AUTO_FREE char *folder = td_cert_folder_path(certs, subfolder, "");
    TD_AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_pem, alphasort);
    if (count < 0 && errno != ENOENT)
        return td_file_fail(folder, err);
    for (int i = 0; i < count; i++) {
        TD_AUTO_FREE char *path = td_cert_folder_path(certs, subfolder, entries[i]->d_name);
        read_record(certs, path, *subfolder ? "" : entries[i]->d_name);
        free(entries[i]);
    }
    return TD_OK;
}

static int compare_records(const void *first, const void *second)
{
    const td_cert_record *a = first, *b = second;
    int order = strverscmp(a->facts.identity.name, b->facts.identity.name);
    if (!order)
        order = a->current - b->current;
    if (!order)
        order = (a->facts.not_before > b->facts.not_before) -
                (a->facts.not_before < b->facts.not_before);
    return order ? order : strcmp(a->facts.serial, b->facts.serial);
}

static td_status judge_records(td_cert_folder *certs, td_error *err)
{
    TD_CLEANUP(td_store_cleanup) X509_STORE *store = NULL;
    td_revocation_facts revocations;
    TD_TRY(td_chain_store(certs->cluster->ca, certs->cluster->revocations, certs->intermediates,
                          &store, &revocations, err));
    for (size_t i = 0; i < certs->count; i++) {
        td_cert_record *record = &certs->records[i];
        td_error flaw;
        record->trusted = td_chain_verify(store, sk_X509_value(record->chain, 0), record->chain,
                                          TD_CHAIN_WHENEVER, &record->facts, &flaw) == TD_OK ||
                          record->facts.revoked;
    }
    if (certs->count)
        qsort(certs->records, certs->count, sizeof(td_cert_record), compare_records);
    return TD_OK;
}

td_status td_cert_folder_open(td_cert_folder *certs, const td_job *job, td_error *err)
{
    const char *path = job->session->cluster;
    if (!path)
        return td_fail(err, TD_INVALID,
                       "no cluster: give --cluster FILE, set TENSORD_CLUSTER, or make one with "
                       "eval \"$(tensorctl cert init DIR)\"");
    TD_AUTO_FREE char *copy = td_strdup(path);
    TD_TRY(td_cert_folder_lock(certs, job, dirname(copy), err));
    TD_TRY(td_cluster_read(path, &certs->cluster, err));
    certs->intermediates = sk_X509_new_null();
    TD_TRY(read_records(certs, "", err));
    TD_TRY(read_records(certs, "issued/", err));
    return judge_records(certs, err);
}

void td_cert_folder_close(td_cert_folder *certs)
{
    td_drafts_clear(&certs->drafts);
    for (size_t i = 0; i < certs->count; i++)
        td_certificates_cleanup(&certs->records[i].chain);
    td_certificates_cleanup(&certs->intermediates);
    td_cluster_free(certs->cluster);
    free(certs->records);
    free(certs->folder);
    if (certs->lock)
        close(certs->lock);
    *certs = (td_cert_folder){0};
}

td_status td_cert_folder_check_free(const td_cert_folder *certs, const char *name,
                                    const char *suffix, td_error *err)
{
    TD_AUTO_FREE char *path = td_cert_folder_path(certs, name, suffix);
    struct stat ignored;
    if (lstat(path, &ignored) == 0)
        return td_fail(err, TD_INVALID, "%s exists, and is left as it is", path);
    return TD_OK;
}

td_status td_cert_folder_find(const td_cert_folder *certs, const char *name,
                              td_cert_record **record, td_error *err)
{
    td_suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < certs->count; i++) {
        td_cert_record *known = &certs->records[i];
        if (!known->current)
            continue;
        if (strcmp(known->facts.identity.name, name) == 0) {
            *record = known;
            return TD_OK;
        }
        td_suggestion_offer(&suggestion, known->facts.identity.name);
    }
    return td_fail(err, TD_NOT_FOUND, "%s has no certificate of '%.100s'%s", certs->folder, name,
                   td_suggestion_hint(&suggestion));
}

td_status td_cert_folder_open_ca(const td_cert_folder *certs, td_signer *ca, td_error *err)
{
    TD_AUTO_FREE char *key = td_cert_folder_path(certs, "ca", ".key");
    if (access(key, F_OK) != 0 && errno == ENOENT)
        return td_fail(err, TD_NOT_FOUND, "there is no %s: do this where the CA's key is", key);
    return td_authority_open(certs->cluster->ca, key, ca, err);
}

td_status td_cert_folder_read_trust(const td_cert_folder *certs, td_certificates **cas,
                                    td_crls **lists, td_error *err)
{
    TD_TRY(td_pem_read_certificates(certs->cluster->ca, cas, err));
    if (!certs->cluster->revocations) {
        *lists = sk_X509_CRL_new_null();
        return TD_OK;
    }
    TD_CLEANUP(td_certificates_cleanup) td_certificates *signers = X509_chain_up_ref(*cas);
    X509_add_certs(signers, certs->intermediates, X509_ADD_FLAG_UP_REF);
    return td_crls_read(certs->cluster->revocations, signers, lists, err);
}

static td_status archive(td_cert_folder *certs, const td_cert_record *record, td_error *err)
{
    TD_AUTO_FREE char *folder = td_cert_folder_path(certs, "issued", "");
    TD_AUTO_FREE char *path = td_format("%s/%s.pem", folder, record->facts.serial);
    if (mkdir(folder, 0755) != 0 && errno != EEXIST)
        return td_file_fail(folder, err);
    TD_AUTO_FREE char *text = td_pem_of_certificates(record->chain);
    return td_drafts_add_text(&certs->drafts, path, text, 0644, err);
}

td_status td_cert_folder_issue(td_cert_folder *certs, const td_signer *ca, td_identity identity,
                               int days, td_error *err)
{
    TD_CLEANUP(td_signer_clear) td_signer issued = {0};
    TD_TRY(td_authority_issue(ca, &identity, days, &issued, err));
    td_cert_record *record = NULL;
    if (td_cert_folder_find(certs, identity.name, &record, err) == TD_OK) {
        TD_TRY(archive(certs, record, err));
        record->current = false;
    }
    td_certificates *chain = sk_X509_new_null();
    X509_add_cert(chain, issued.certificate, X509_ADD_FLAG_UP_REF);
    record = add_record(certs, chain, "");
    record->current = record->trusted = record->chosen = true;
    TD_TRY(archive(certs, record, err));
    TD_AUTO_FREE char *certificate = td_cert_folder_path(certs, identity.name, ".pem");
    TD_AUTO_FREE char *key = td_cert_folder_path(certs, identity.name, ".key");
    return td_certificate_draft(&certs->drafts, &issued, certificate, key, err);
}

static const char *state_of(const td_cert_record *record)
{
    time_t now = time(NULL);
    if (record->facts.revoked)
        return "revoked";
    if (!record->trusted)
        return "untrusted";
    if (record->facts.not_after < now)
        return "expired";
    if (record->facts.not_before > now)
        return "not-yet-valid";
    return record->current ? "valid" : "replaced";
}

void td_cert_folder_print(const td_cert_folder *certs, const td_job *job)
{
    static const td_grid_column columns[] = {
        {"name", "NAME"},         {"role", "ROLE"},     {"state", "STATE"},
        {"not_after", "EXPIRES"}, {"serial", "SERIAL"}, {NULL},
    };
    TD_CLEANUP(td_grid_cleanup)
    td_grid *grid = td_grid_new(columns, job->json ? TD_GRID_JSON_LIST : TD_GRID_TABLE);
    for (size_t i = 0; i < certs->count; i++) {
        const td_cert_record *record = &certs->records[i];
        if (!record->chosen)
            continue;
        td_grid_row(grid);
        td_grid_text(grid, "name", record->facts.identity.name);
        td_grid_text(grid, "role", td_role_name(record->facts.identity.role));
        td_grid_text(grid, "state", state_of(record));
        td_grid_boolean(grid, "current", record->current);
        td_grid_text(grid, "not_before", td_date_of(record->facts.not_before).text);
        td_grid_text(grid, "not_after", td_date_of(record->facts.not_after).text);
        td_grid_text(grid, "serial", record->facts.serial);
    }
    td_grid_print(grid);
}

td_status td_cert_days(const td_job *job, int *days, td_error *err)
{
    size_t count = (size_t)*days;
    if (td_job_flag(job, TD_FLAG_DAYS))
        TD_TRY(td_count_parse("--days", td_job_flag(job, TD_FLAG_DAYS), MAX_DAYS, &count, err));
    *days = (int)count;
    return TD_OK;
}
