#include "daemon/server/trust.h"

#include <event2/event.h>
#include <string.h>

#include "common/net/link.h"
#include "daemon/rpc/membership.h"
#include "daemon/server/connection.h"

enum {
    DAY_SECONDS = 24 * 60 * 60,
    WARNING_DAYS = 30,
};

static td_status read_files(td_trust *trust, td_error *err)
{
    const td_config *config = trust->config;
    TD_TRY(td_cluster_read(config->cluster, &trust->cluster, err));
    return td_tls_open(trust->cluster, config->certificate, config->key, &trust->tls, err);
}

/* `name` may be NULL. */
static td_status find_entry(td_trust *trust, const char *name, td_error *err)
{
    const char *path = trust->config->certificate;
    const td_identity *identity = td_tls_identity(trust->tls);
    if (identity->role != TD_ROLE_WORKER)
        return td_fail(err, TD_INVALID, "%s has the role %s, not worker", path,
                       td_role_name(identity->role));
    if (name && strcmp(name, identity->name) != 0)
        return td_fail(err, TD_INVALID, "%s is the certificate of %s, not of %s", path,
                       identity->name, name);
    size_t index = 0;
    TD_TRY(td_cluster_find(trust->cluster, identity->name, &index, err));
    trust->entry = &trust->cluster->workers[index];
    return TD_OK;
}

td_status td_trust_load(td_trust *trust, const td_config *config, td_log *log, td_error *err)
{
    *trust = (td_trust){.config = config, .log = log};
    TD_TRY(read_files(trust, err));
    TD_TRY(td_tls_check(trust->tls, err));
    TD_TRY(find_entry(trust, config->name, err));
    log->worker = trust->entry->name;
    return TD_OK;
}

void td_trust_clear(td_trust *trust)
{
    if (trust->reminder)
        event_free(trust->reminder);
    td_tls_free(trust->tls);
    td_cluster_free(trust->cluster);
    *trust = (td_trust){0};
}

/* ---- Reminders */

static void remind(const td_trust *trust)
{
    time_t now = time(NULL);
    time_t end = td_tls_describe(trust->tls).not_after;
    td_error flaw;
    if (td_tls_check(trust->tls, &flaw) != TD_OK)
        td_log_write(trust->log, TD_LOG_ERROR, "%s, so no new connection will succeed",
                     flaw.message);
    else if (end - now < (time_t)WARNING_DAYS * DAY_SECONDS)
        td_log_write(trust->log, TD_LOG_WARNING,
                     "its certificate, or a CA of it, expires on %s; renew it and reload",
                     td_date_text(end).text);
    time_t due = td_tls_revocations(trust->tls).next_update;
    if (due && due < now)
        td_log_write(trust->log, TD_LOG_WARNING,
                     "%s has been out of date since %s; it still holds, but may lack newer "
                     "revocations",
                     trust->cluster->revocations, td_date_text(due).text);
}

static void on_reminder(evutil_socket_t fd, short events, void *trust)
{
    remind(trust);
}

void td_trust_watch(td_trust *trust, struct event_base *base)
{
    remind(trust);
    trust->reminder = event_new(base, -1, EV_PERSIST, on_reminder, trust);
    if (trust->reminder)
        event_add(trust->reminder, &(struct timeval){.tv_sec = DAY_SECONDS});
}

/* ---- Reloading */

static td_status read_again(const td_trust *trust, td_trust *fresh, td_error *err)
{
    TD_TRY(read_files(fresh, err));
    /* That its own certificate has run out, or is revoked, must not keep revocations from it. */
    if (!td_tls_keeps_certificate(trust->tls, fresh->tls))
        TD_TRY(td_tls_check(fresh->tls, err));
    return find_entry(fresh, trust->entry->name, err);
}

static void warn_of_changes(const td_trust *trust, const td_trust *fresh)
{
    const td_config *config = trust->config;
    if (!config->listen && !config->listen_fd &&
        strcmp(trust->entry->address, fresh->entry->address) != 0)
        td_log_write(trust->log, TD_LOG_WARNING,
                     "its address is now %s, but it listens where it did until it restarts",
                     fresh->entry->address);
    size_t before = td_tls_revocations(trust->tls).count;
    size_t after = td_tls_revocations(fresh->tls).count;
    if (after < before)
        td_log_write(trust->log, TD_LOG_WARNING,
                     "the revocations went down from %zu to %zu; is the list an old one?", before,
                     after);
}

static void revalidate_links(const td_trust *trust, const td_rpc *rpc)
{
    for (size_t i = 0; i < trust->cluster->count; i++) {
        td_error reason;
        if (rpc->links[i] && td_link_revalidate(rpc->links[i], &reason) != TD_OK)
            td_log_write(trust->log, TD_LOG_WARNING, "disconnected from %s: %s",
                         trust->cluster->workers[i].name, reason.message);
    }
}

void td_trust_reload(td_trust *trust, td_rpc *rpc, td_server *server)
{
    TD_CLEANUP(td_trust_clear) td_trust fresh = {.config = trust->config};
    td_error err;
    if (read_again(trust, &fresh, &err) != TD_OK) {
        td_log_write(trust->log, TD_LOG_ERROR, "cannot reload, and goes on as it was: %s",
                     err.message);
        return;
    }
    warn_of_changes(trust, &fresh);
    td_tls_replace(trust->tls, TD_TAKE(fresh.tls));
    trust->entry = fresh.entry;
    td_membership_replace(rpc, trust->cluster, TD_TAKE(fresh.cluster));
    revalidate_links(trust, rpc);
    if (server)
        td_connections_revalidate(server);
    remind(trust);

    td_certificate_facts own = td_tls_describe(trust->tls);
    size_t workers = trust->cluster->count;
    size_t revoked = td_tls_revocations(trust->tls).count;
    td_log_write(trust->log, TD_LOG_INFO,
                 "reloaded: %zu worker%s, %zu revocation%s, certificate %s until %s", workers,
                 workers == 1 ? "" : "s", revoked, revoked == 1 ? "" : "s", own.serial,
                 td_date_text(own.not_after).text);
}
