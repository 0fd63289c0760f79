/* Reloads a client's TLS files when they change. */
#include "client/lib/refresh.h"

#include <sys/stat.h>
#include <unistd.h>

#include "client/lib/client.h"
#include "common/clock.h"
#include "common/memory.h"

static uint64_t stamp_files(const td_cluster *cluster)
{
    const char *const paths[] = {cluster->ca, cluster->revocations, cluster->certificate,
                                 cluster->key};
    uint64_t stamp = 0;
    for (size_t i = 0; i < TD_COUNT(paths); i++) {
        struct stat file;
        if (!paths[i] || stat(paths[i], &file) != 0)
            continue;
        if (!S_ISREG(file.st_mode))
            return 0; /* a pipe cannot be read again */
        const uint64_t parts[] = {file.st_ino, (uint64_t)file.st_size,
                                  (uint64_t)file.st_ctim.tv_sec, (uint64_t)file.st_ctim.tv_nsec};
        for (size_t j = 0; j < TD_COUNT(parts); j++)
            stamp = (stamp ^ parts[j]) * UINT64_C(0x100000001b3);
    }
    return stamp;
}

static char *absolute(const char *path)
{
    TD_AUTO_FREE char *here = path && *path != '/' ? getcwd(NULL, 0) : NULL;
    return here ? td_format("%s/%s", here, path) : td_strdup(path);
}

void td_refresh_init(td_refresh *refresh, const td_cluster *cluster)
{
    td_cluster files = {.ca = absolute(cluster->ca),
                        .revocations = absolute(cluster->revocations),
                        .certificate = absolute(cluster->certificate),
                        .key = absolute(cluster->key)};
    *refresh = (td_refresh){files, td_now() + TD_SECOND, stamp_files(&files)};
}

void td_refresh_clear(td_refresh *refresh)
{
    free(refresh->files.ca);
    free(refresh->files.revocations);
    free(refresh->files.certificate);
    free(refresh->files.key);
}

void td_refresh_run(tensord_client *client)
{
    td_refresh *refresh = &client->refresh;
    int64_t now = td_now();
    if (now < refresh->due)
        return;
    refresh->due = now + TD_SECOND;
    const td_cluster *files = &refresh->files;
    uint64_t stamp = stamp_files(files);
    if (!stamp || stamp == refresh->stamp)
        return;
    refresh->stamp = stamp;
    /* Files that are half copied will change again. */
    td_tls *fresh = NULL;
    td_error err;
    if (td_tls_open(files, files->certificate, files->key, &fresh, &err) != TD_OK)
        return;
    if (!td_tls_keeps_certificate(client->tls, fresh) && td_tls_check(fresh, &err) != TD_OK) {
        td_tls_free(fresh);
        return;
    }
    td_tls_replace(client->tls, fresh);
    for (size_t i = 0; i < client->cluster->count; i++) {
        if (client->peers[i].link)
            td_link_revalidate(client->peers[i].link, &err);
    }
}
