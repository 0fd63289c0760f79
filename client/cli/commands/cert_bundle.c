#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/cert/folder.h"
#include "client/cli/cert/tar.h"
#include "common/file.h"
#include "common/memory.h"
#include "common/net/address.h"
#include "common/net/pem_text.h"
#include "common/provision.h"

/* The user that systemd/tensord@.service runs as. */
#define SERVICE_USER "tensord"

/* Certificates are written anew from what was parsed, because their files may hold keys too. */
typedef struct bundle {
    td_identity identity;
    char *cluster, *ca, *revocations, *config, *certificate, *key;
} bundle;

static void bundle_clear(bundle *b)
{
    free(b->cluster);
    free(b->ca);
    free(b->revocations);
    free(b->config);
    free(b->certificate);
    td_secret_free(&b->key);
}

static td_status gather_own(bundle *b, const td_cert_folder *certs, const td_cert_record *record,
                            td_error *err)
{
    TD_AUTO_FREE char *path = td_cert_folder_path(certs, b->identity.name, ".pem");
    TD_AUTO_FREE char *key_path = td_cert_folder_path(certs, b->identity.name, ".key");
    td_tls *tls = NULL;
    TD_TRY(td_tls_open(certs->cluster, path, key_path, &tls, err));
    td_status status = td_tls_check(tls, err);
    td_tls_free(tls);
    TD_TRY(status);
    TD_CLEANUP(td_key_cleanup) EVP_PKEY *key = NULL;
    TD_TRY(td_pem_read_key(key_path, sk_X509_value(record->chain, 0), path, &key, err));
    b->certificate = td_pem_of_certificates(record->chain);
    b->key = td_pem_of_key(key);
    return TD_OK;
}

static td_status gather_shared(bundle *b, const td_cert_folder *certs, td_error *err)
{
    const td_cluster *cluster = certs->cluster;
    TD_CLEANUP(td_certificates_cleanup) td_certificates *cas = NULL;
    TD_CLEANUP(td_crls_cleanup) td_crls *lists = NULL;
    TD_TRY(td_cert_folder_read_trust(certs, &cas, &lists, err));
    b->ca = td_pem_of_certificates(cas);
    b->revocations = cluster->revocations ? td_pem_of_crls(lists) : NULL;
    TD_AUTO_FREE char *head = td_cluster_head(
        cluster->revocations, b->identity.role == TD_ROLE_WORKER ? NULL : b->identity.name);
    size_t size = 0;
    FILE *out = td_text_stream(&b->cluster, &size);
    fputs(head, out);
    for (size_t i = 0; i < cluster->count; i++)
        fprintf(out, "\n[worker %s]\naddress = %s\n", cluster->workers[i].name,
                cluster->workers[i].address);
    fclose(out);
    return TD_OK;
}

static td_status gather_config(bundle *b, const td_cert_folder *certs, const char *address,
                               td_error *err)
{
    const char *name = b->identity.name;
    TD_AUTO_FREE char *path = td_cert_folder_path(certs, name, ".conf");
    if (access(path, F_OK) == 0)
        return td_file_read_text(path, &b->config, err);
    /* On the host itself its name often stands for loopback, or for an address behind NAT. */
    TD_AUTO_FREE char *listen = td_address_is_named(address)
                                    ? td_format("listen = *%s\n", strrchr(address, ':'))
                                    : td_strdup("");
    b->config = td_format("[worker]\nname = %s\ncluster = " TD_CLUSTER_FILE "\n"
                          "certificate = %s.pem\nkey = %s.key\n%s",
                          name, name, name, listen);
    return TD_OK;
}

static td_status gather(bundle *b, const td_job *job, td_error *err)
{
    TD_CLEANUP(td_cert_folder_close) td_cert_folder certs = {0};
    td_cert_record *record = NULL;
    TD_TRY(td_cert_folder_open(&certs, job, err));
    TD_TRY(td_cert_folder_find(&certs, td_job_argument(job, 0), &record, err));
    b->identity = record->facts.identity;
    TD_TRY(gather_own(b, &certs, record, err));
    TD_TRY(gather_shared(b, &certs, err));
    if (b->identity.role != TD_ROLE_WORKER)
        return TD_OK;
    size_t index = 0;
    TD_TRY(td_cluster_find(certs.cluster, b->identity.name, &index, err));
    if (td_job_flag(job, TD_FLAG_NO_CONFIG))
        return TD_OK;
    return gather_config(b, &certs, certs.cluster->workers[index].address, err);
}

static void write_archive(FILE *out, const bundle *b)
{
    const char *name = b->identity.name;
    bool worker = b->identity.role == TD_ROLE_WORKER;
    TD_AUTO_FREE char *folder = worker ? td_strdup("tensord") : td_format("tensord-%s", name);
    TD_AUTO_FREE char *config = td_format("%s.conf", name);
    TD_AUTO_FREE char *certificate = td_format("%s.pem", name);
    TD_AUTO_FREE char *key = td_format("%s.key", name);
    const td_tar_entry entries[] = {
        {folder, NULL, "", worker ? 0755 : 0700, "root"},
        {folder, "ca.pem", b->ca, 0644, "root"},
        {folder, TD_CRL_FILE, b->revocations, 0644, "root"},
        {folder, certificate, b->certificate, 0644, "root"},
        {folder, key, b->key, 0600, worker ? SERVICE_USER : "root"},
        {folder, TD_CLUSTER_FILE, b->cluster, 0644, "root"},
        {folder, config, b->config, 0644, "root"},
    };
    for (size_t i = 0; i < TD_COUNT(entries); i++) {
        if (entries[i].text)
            td_tar_add(out, &entries[i]);
    }
    td_tar_end(out);
}

static td_status write_to_output(const bundle *b, td_error *err)
{
    if (isatty(STDOUT_FILENO))
        return td_fail(err, TD_INVALID, "a bundle is a tar file: give -o FILE.tar, or pipe it");
    /* The shell made the file, with its own idea of who may read it. */
    struct stat file;
    if (fstat(STDOUT_FILENO, &file) == 0 && S_ISREG(file.st_mode) && (file.st_mode & 077) &&
        fchmod(STDOUT_FILENO, 0600) != 0)
        return td_fail(err, TD_DENIED, "cannot keep others from reading standard output: %s",
                       td_system_text(errno).text);
    write_archive(stdout, b);
    return TD_OK;
}

static td_status write_to_file(const bundle *b, const char *path, td_error *err)
{
    const char *dot = strrchr(path, '.');
    if (!dot || strcmp(dot, ".tar") != 0)
        return td_fail(err, TD_INVALID, "a bundle is a tar file, so %s must end in .tar", path);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno == EEXIST)
        return td_fail(err, TD_INVALID, "%s exists, and is left as it is", path);
    FILE *out = fd < 0 ? NULL : fdopen(fd, "w");
    if (!out)
        return td_file_fail(path, err);
    write_archive(out, b);
    bool written = !ferror(out);
    if (fclose(out) == 0 && written)
        return TD_OK;
    td_status status = td_file_fail(path, err);
    unlink(path);
    return status;
}

static td_status run(td_job *job, td_error *err)
{
    TD_CLEANUP(bundle_clear) bundle b = {0};
    TD_TRY(gather(&b, job, err));
    const char *path = td_job_flag(job, TD_FLAG_OUTPUT);
    return path && strcmp(path, "-") != 0 ? write_to_file(&b, path, err) : write_to_output(&b, err);
}

const td_command td_command_cert_bundle = {
    .name = "cert bundle",
    .usage = "NAME",
    .summary = "pack all that a worker or a person needs, as a tar file",
    .details = "It has the cluster file, the CA's certificate, the revocations, and NAME's\n"
               "certificate and key. A worker's unpacks to tensord/, for /etc, with its config:\n"
               "NAME.conf from beside the cluster file, or else a plain one. Anyone else's\n"
               "unpacks to tensord-NAME/.",
    .examples = "tensorctl cert bundle w0 | ssh root@node1 tar -xC /etc\n"
                "tensorctl cert bundle alice -o alice.tar",
    .least = 1,
    .most = 1,
    .flags = TD_WITH(OUTPUT) | TD_WITH(NO_CONFIG),
    .traits = TD_OFFLINE | TD_NOT_IN_BATCH,
    .run = run,
};
