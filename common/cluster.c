#include "common/cluster.h"

#include <string.h>

#include "common/ini.h"
#include "common/memory.h"
#include "common/names.h"
#include "common/net/address.h"
#include "common/suggest.h"

static const char worker_prefix[] = "worker ";

typedef struct reading {
    td_cluster *cluster;
    size_t capacity;
} reading;

static td_status unknown(const char *what, const char *word, const char *const *known,
                         td_error *err)
{
    td_suggestion suggestion = {.typed = word};
    for (; *known; known++)
        td_suggestion_offer(&suggestion, *known);
    return td_fail(err, TD_INVALID, "unknown %s '%.100s'%s", what, word,
                   td_suggestion_hint(&suggestion));
}

static td_status add_worker(reading *self, const char *name, td_error *err)
{
    td_cluster *cluster = self->cluster;
    TD_TRY(td_worker_check(name, err));
    for (size_t i = 0; i < cluster->count; i++) {
        if (strcmp(cluster->workers[i].name, name) == 0)
            return td_fail(err, TD_INVALID, "worker '%s' is listed twice", name);
    }
    if (cluster->count == TD_MAX_WORKERS)
        return td_fail(err, TD_LIMIT, "the cluster is over the limit of %d workers",
                       TD_MAX_WORKERS);
    TD_RESERVE(cluster->workers, self->capacity, cluster->count + 1);
    cluster->workers[cluster->count++] = (td_cluster_worker){.name = td_strdup(name)};
    return TD_OK;
}

static bool is_worker(const char *section)
{
    return strncmp(section, worker_prefix, strlen(worker_prefix)) == 0;
}

static td_status on_section(reading *self, const char *section, td_error *err)
{
    if (is_worker(section))
        return add_worker(self, section + strlen(worker_prefix), err);
    if (strcmp(section, "cluster") == 0)
        return TD_OK;
    return td_fail(err, TD_INVALID, "unknown section [%.100s]; expected [cluster] or [worker NAME]",
                   section);
}

static td_status on_cluster_key(td_cluster *cluster, const char *key, const char *value,
                                td_error *err)
{
    static const char *const keys[] = {"ca", "revocations", "certificate", "key", NULL};
    char **const paths[] = {&cluster->ca, &cluster->revocations, &cluster->certificate,
                            &cluster->key};
    for (size_t i = 0; i < TD_COUNT(paths); i++) {
        if (strcmp(key, keys[i]) != 0)
            continue;
        if (!*value)
            return td_fail(err, TD_INVALID, "'%s' needs the path of a file", key);
        *paths[i] = td_ini_path(cluster->path, value);
        return TD_OK;
    }
    return unknown("key", key, keys, err);
}

static td_status on_worker_key(td_cluster_worker *worker, const char *key, const char *value,
                               td_error *err)
{
    static const char *const keys[] = {"address", NULL};
    if (strcmp(key, keys[0]) != 0)
        return unknown("key", key, keys, err);
    TD_TRY(td_address_check(value, err));
    worker->address = td_strdup(value);
    return TD_OK;
}

static td_status on_entry(void *owner, const char *section, const char *key, const char *value,
                          td_error *err)
{
    reading *self = owner;
    td_cluster *cluster = self->cluster;
    if (!key)
        return on_section(self, section, err);
    if (!*section)
        return td_fail(err, TD_INVALID, "'%.100s' needs [cluster] or [worker NAME] above it", key);
    if (is_worker(section))
        return on_worker_key(&cluster->workers[cluster->count - 1], key, value, err);
    return on_cluster_key(cluster, key, value, err);
}

static td_status check_complete(const td_cluster *cluster, td_error *err)
{
    if (!cluster->ca)
        return td_fail(err, TD_INVALID, "%s: [cluster] has no 'ca'", cluster->path);
    if (!cluster->certificate != !cluster->key)
        return td_fail(err, TD_INVALID, "%s: [cluster] has no '%s' to go with its '%s'",
                       cluster->path, cluster->key ? "certificate" : "key",
                       cluster->key ? "key" : "certificate");
    for (size_t i = 0; i < cluster->count; i++) {
        if (!cluster->workers[i].address)
            return td_fail(err, TD_INVALID, "%s: [worker %s] has no 'address'", cluster->path,
                           cluster->workers[i].name);
    }
    return TD_OK;
}

td_status td_cluster_read(const char *path, td_cluster **cluster, td_error *err)
{
    reading self = {.cluster = TD_NEW(td_cluster)};
    self.cluster->path = td_strdup(path);
    td_status status = td_ini_read_sections(path, on_entry, &self, err);
    if (status == TD_OK)
        status = check_complete(self.cluster, err);
    if (status == TD_OK)
        *cluster = self.cluster;
    else
        td_cluster_free(self.cluster);
    return status;
}

void td_cluster_free(td_cluster *cluster)
{
    if (!cluster)
        return;
    for (size_t i = 0; i < cluster->count; i++) {
        free(cluster->workers[i].name);
        free(cluster->workers[i].address);
    }
    free(cluster->workers);
    free(cluster->path);
    free(cluster->ca);
    free(cluster->revocations);
    free(cluster->certificate);
    free(cluster->key);
    free(cluster);
}

td_status td_cluster_find(const td_cluster *cluster, const char *name, size_t *index, td_error *err)
{
    for (size_t i = 0; i < cluster->count; i++) {
        if (strcmp(cluster->workers[i].name, name) == 0) {
            *index = i;
            return TD_OK;
        }
    }
    td_suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < cluster->count; i++)
        td_suggestion_offer(&suggestion, cluster->workers[i].name);
    return td_fail(err, TD_NOT_FOUND, "no worker '%.100s' in %s%s", name, cluster->path,
                   td_suggestion_hint(&suggestion));
}
