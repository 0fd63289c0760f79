#include "client/cli/doctor/files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/process.h"
#include "common/file.h"
#include "common/ini.h"
#include "common/memory.h"

enum {
    CHECK_MILLISECONDS = 30000
};

void td_cluster_access_clear(td_cluster_access *cluster_access)
{
    td_tls_free(cluster_access->tls);
    if (cluster_access->cluster)
        td_cluster_free(cluster_access->cluster);
}

/* ---- Addresses */

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_loopback(const char *address)
{
    return starts_with(address, "127.") || starts_with(address, "[::1]:") ||
           starts_with(address, "localhost:");
}

static void check_address(td_report *report, const td_cluster *cluster, size_t index)
{
    const td_cluster_worker *worker = &cluster->workers[index];
    td_finding finding = TD_FOUND_PROBLEM(
        "cluster", cluster->path,
        "give it an address of its own that the others can dial; what it binds is `listen`");
    for (size_t i = 0; i < index; i++) {
        if (strcmp(cluster->workers[i].address, worker->address) == 0)
            td_report_add(report, finding, "%s has the address of %s, %s", worker->name,
                          cluster->workers[i].name, worker->address);
    }
    finding.verdict = TD_VERDICT_WARNING;
    bool elsewhere = false;
    for (size_t i = 0; i < cluster->count; i++)
        elsewhere |= !is_loopback(cluster->workers[i].address);
    if (starts_with(worker->address, "0.0.0.0:") || starts_with(worker->address, "[::]:") ||
        (elsewhere && is_loopback(worker->address)))
        td_report_add(report, finding, "the address of %s, %s, works only on its own host",
                      worker->name, worker->address);
}

static td_cluster *read_cluster(td_report *report, const char *path)
{
    td_cluster *cluster = NULL;
    td_error err;
    if (td_cluster_read(path, &cluster, &err) != TD_OK) {
        td_report_add(report, TD_FOUND_PROBLEM("cluster", path, "correct the file, or its path"),
                      "%s", err.message);
        return NULL;
    }
    const char *fix = "add one with `tensorctl cert issue NAME --address HOST:PORT`";
    td_report_add(report,
                  cluster->count ? TD_FOUND_OK("cluster", path)
                                 : TD_FOUND_WARNING("cluster", path, fix),
                  "lists %zu worker%s", cluster->count, cluster->count == 1 ? "" : "s");
    for (size_t i = 0; i < cluster->count; i++)
        check_address(report, cluster, i);
    return cluster;
}

/* ---- Certificates */

/* Nothing loads the CA's key until the next certificate is made, so nothing else would tell. */
static void check_ca_key(td_report *report, const td_cluster *cluster)
{
    TD_AUTO_FREE char *path = td_ini_path(cluster->ca, "ca.key");
    struct stat file;
    if (stat(path, &file) == 0 && (file.st_mode & (S_IRWXG | S_IRWXO)))
        td_report_add(report,
                      TD_FOUND_PROBLEM("key", path,
                                       "make it private with `chmod 600`; if others may have "
                                       "read it, make a new CA"),
                      "the CA's key has the mode %03o", (unsigned)file.st_mode & 0777);
}

static void check_revocations(td_report *report, const td_cluster *cluster, const td_tls *tls)
{
    time_t due = td_tls_revocations(tls).next_update;
    if (due && due < time(NULL))
        td_report_add(report,
                      TD_FOUND_WARNING("revocations", cluster->revocations,
                                       "get the CA's current list, and reload the workers"),
                      "a newer list was due on %s", td_date_text(due).text);
}

static td_tls *read_certificates(td_report *report, const td_cluster *cluster,
                                 const char *certificate, const char *key)
{
    td_tls *tls = NULL;
    td_error err;
    check_ca_key(report, cluster);
    if (td_tls_open(cluster, certificate, key, &tls, &err) != TD_OK ||
        td_tls_check(tls, &err) != TD_OK) {
        const char *fix = td_report_remedy(err.message, "correct that file, or its path");
        td_report_add(report, TD_FOUND_PROBLEM("certificate", certificate, fix), "%s", err.message);
        td_tls_free(tls);
        return NULL;
    }
    td_certificate_facts facts = td_tls_describe(tls);
    td_report_expiry(report, certificate, facts.identity.name, facts.not_after);
    check_revocations(report, cluster, tls);
    return tls;
}

td_cluster_access td_check_cluster_file(td_report *report, const char *path)
{
    td_cluster *cluster = read_cluster(report, path);
    if (!cluster)
        return (td_cluster_access){0};
    if (cluster->certificate)
        return (td_cluster_access){
            cluster, read_certificates(report, cluster, cluster->certificate, cluster->key)};
    td_report_add(report,
                  TD_FOUND_PROBLEM("cluster", path,
                                   "add `certificate` and `key` to [cluster], or on a worker's "
                                   "host run `tensorctl doctor NAME.conf`"),
                  "names no certificate to call the workers with");
    return (td_cluster_access){cluster};
}

/* ---- A worker's config */

/* Gives what the program said until it ended, or fell silent and was killed, and how it ended. */
static int await_program(pid_t pid, int output, char *said, size_t size)
{
    size_t length = 0;
    ssize_t count = 1;
    struct pollfd readable = {output, POLLIN};
    while (count > 0 && poll(&readable, 1, CHECK_MILLISECONDS) > 0) {
        count = read(output, said + length, size - 1 - length);
        length += (size_t)TD_MAX(count, 0);
    }
    said[length] = '\0';
    said[strcspn(said, "\n")] = '\0';
    if (count != 0)
        kill(pid, SIGKILL);
    int end = 0;
    waitpid(pid, &end, 0);
    return end;
}

/* Only tensord knows its keys and their values. Fails with TD_UNSUPPORTED if it cannot be run. */
static td_status ask_daemon(const char *config, td_error *err)
{
    TD_AUTO_FREE char *daemon = td_process_daemon_path();
    char *const argv[] = {daemon, "--check", "--log-format=text", "--config", (char *)config, NULL};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return td_fail(err, TD_UNSUPPORTED, "%s", td_system_text(errno).text);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    pid_t pid = 0;
    int cause = posix_spawnp(&pid, daemon, &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    char said[2 * TD_ERROR_SIZE];
    int end = cause ? 0 : await_program(pid, ends[0], said, sizeof said);
    close(ends[0]);
    if (cause)
        return td_fail(err, TD_UNSUPPORTED, "cannot run %s: %s", daemon,
                       td_system_text(cause).text);
    if (end == 0)
        return TD_OK;
    if (!starts_with(said, "tensord: "))
        return td_fail(err, TD_FAILED, "`tensord --check` failed%s%s", *said ? ": " : "", said);
    return td_fail(err, TD_FAILED, "%s", said + strlen("tensord: "));
}

typedef struct worker_files {
    const char *config;
    char *cluster, *certificate, *key;
} worker_files;

static td_status note_path(void *owner, const char *section, const char *key, const char *value,
                           td_error *err)
{
    worker_files *files = owner;
    char **path = strcmp(key, "cluster") == 0       ? &files->cluster
                  : strcmp(key, "certificate") == 0 ? &files->certificate
                  : strcmp(key, "key") == 0         ? &files->key
                                                    : NULL;
    if (path && !*path)
        *path = td_ini_path(files->config, value);
    return TD_OK;
}

/* Root can read it, and so passes every other check, but the unit's user cannot. */
static void check_key_owner(td_report *report, const char *key)
{
    TD_AUTO_FREE char *path = realpath(key, NULL);
    struct stat file;
    if (path && strstr(path, "/etc/tensord/") && stat(path, &file) == 0 && file.st_uid == 0 &&
        (file.st_gid == 0 || !(file.st_mode & S_IRGRP)))
        td_report_add(
            report, TD_FOUND_WARNING("key", key, "run `systemd-sysusers`, and `chown tensord` it"),
            "only root can read it, and the systemd unit runs as tensord");
}

td_cluster_access td_check_worker_file(td_report *report, const char *path)
{
    td_error err;
    td_status status = ask_daemon(path, &err);
    if (status == TD_OK) {
        td_report_add(report, TD_FOUND_OK("config", path), "tensord accepts it");
    } else if (status == TD_UNSUPPORTED) {
        td_report_add(report,
                      TD_FOUND_WARNING("config", path, "run this where tensord is installed"),
                      "its settings were not checked: %s", err.message);
    } else {
        const char *fix = td_report_remedy(err.message, "correct that; see `tensord --help`");
        td_report_add(report, TD_FOUND_PROBLEM("config", path, fix), "%s", err.message);
        return (td_cluster_access){0};
    }

    worker_files files = {path};
    td_cluster_access cluster_access = {0};
    if (td_ini_read(path, note_path, &files, &err) != TD_OK)
        td_report_add(report, TD_FOUND_PROBLEM("config", path, "correct the file, or its path"),
                      "%s", err.message);
    else if (files.cluster && files.certificate && files.key)
        cluster_access.cluster = read_cluster(report, files.cluster);
    if (cluster_access.cluster) {
        cluster_access.tls =
            read_certificates(report, cluster_access.cluster, files.certificate, files.key);
        check_key_owner(report, files.key);
    }
    free(files.cluster);
    free(files.certificate);
    free(files.key);
    return cluster_access;
}
