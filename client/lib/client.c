#include "client/lib/client.h"

#include "client/lib/failure.h"
#include "client/lib/in_flight.h"
#include "client/lib/loop.h"
#include "client/lib/spool.h"
#include "common/clock.h"
#include "common/memory.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 60,
};

uint64_t td_duration(double seconds)
{
    if (!(seconds > 0 && seconds < 4e9))
        return 0;
    return TD_MAX((uint64_t)(seconds * TD_SECOND), 1);
}

tensord_client *td_client_ref(tensord_client *client)
{
    atomic_fetch_add(&client->count, 1);
    return client;
}

void td_client_unref(tensord_client *client)
{
    if (atomic_fetch_sub(&client->count, 1) != 1)
        return;
    td_loop_destroy(client);
    if (client->tls)
        td_tls_free(client->tls);
    if (client->cluster)
        td_cluster_free(client->cluster);
    td_refresh_clear(&client->refresh);
    free(client->peers);
    free(client);
}

static td_status load(tensord_client *client, const char *path, td_error *err)
{
    if (!path)
        path = getenv("TENSORD_CLUSTER");
    if (!path || !*path)
        return td_fail(err, TD_INVALID,
                       "no cluster file was given, and TENSORD_CLUSTER is not set; "
                       "'tensorctl up 2' starts a local cluster");
    TD_TRY(td_cluster_read(path, &client->cluster, err));
    const td_cluster *cluster = client->cluster;
    if (!cluster->certificate || !cluster->key)
        return td_fail(err, TD_INVALID, "%s: a client needs a certificate and a key in [cluster]",
                       path);
    td_refresh_init(&client->refresh, cluster);
    TD_TRY(td_tls_open(cluster, cluster->certificate, cluster->key, &client->tls, err));

    client->peers = TD_NEW_ARRAY(td_peer, cluster->count);
    for (size_t i = 0; i < cluster->count; i++)
        client->peers[i] = (td_peer){.client = client, .name = cluster->workers[i].name};
    return TD_OK;
}

tensord_status tensord_client_open(const char *cluster_file, tensord_client **client,
                                   tensord_error *error)
{
    tensord_client *made = TD_NEW(tensord_client);
    made->count = 1;
    made->spare = TD_SPARE_INIT;
    made->timeout = DEFAULT_TIMEOUT_SECONDS * TD_SECOND;
    td_id_source_init(&made->ids);

    td_error err;
    if (td_loop_init(made, &err) != TD_OK || load(made, cluster_file, &err) != TD_OK) {
        td_client_unref(made);
        *client = NULL;
        return td_export_error(error, err.status, err.message);
    }
    made->spool = td_spool_join();
    *client = made;
    return TENSORD_OK;
}

void tensord_client_close(tensord_client *client)
{
    if (!client)
        return;
    td_loop_lock(client);
    td_loop_close(client);
    td_in_flight_close(client);
    for (size_t i = 0; i < client->cluster->count; i++) {
        if (client->peers[i].link)
            td_link_free(TD_TAKE(client->peers[i].link));
    }
    td_spool_leave(TD_TAKE(client->spool));
    td_loop_unlock(client);
    td_spare_close(&client->spare);
    td_client_unref(client);
}

void tensord_client_set_timeout(tensord_client *client, double seconds)
{
    client->timeout = td_duration(seconds);
}

size_t tensord_worker_count(const tensord_client *client)
{
    return client->cluster->count;
}

const char *tensord_worker_name(const tensord_client *client, size_t index)
{
    return index < client->cluster->count ? client->cluster->workers[index].name : NULL;
}

const char *tensord_worker_address(const tensord_client *client, size_t index)
{
    return index < client->cluster->count ? client->cluster->workers[index].address : NULL;
}

td_status td_client_peer(const tensord_client *client, const char *worker, td_peer **peer,
                         td_error *err)
{
    if (!worker)
        return td_fail(err, TD_INVALID, "no worker was given");
    size_t index = 0;
    TD_TRY(td_cluster_find(client->cluster, worker, &index, err));
    *peer = &client->peers[index];
    return TD_OK;
}

tensord_status tensord_worker_find(const tensord_client *client, const char *name, size_t *index,
                                   tensord_error *error)
{
    td_error err;
    td_peer *peer = NULL;
    if (td_client_peer(client, name, &peer, &err) != TD_OK)
        return td_export_error(error, err.status, err.message);
    if (index)
        *index = (size_t)(peer - client->peers);
    return TENSORD_OK;
}

static void on_lost(void *owner, td_link *link, const td_error *reason)
{
    td_peer *peer = owner;
    peer->losses++;
}

void td_peer_send(td_peer *peer, Td__Envelope *envelope, td_payload *payload, int64_t deadline,
                  td_exchange *exchange)
{
    tensord_client *client = peer->client;
    if (!peer->link) {
        peer->link = td_link_new(&(td_link_options){
            .base = client->base,
            .tls = client->tls,
            .name = peer->name,
            .address = client->cluster->workers[peer - client->peers].address,
            .queue_when_full = true,
            .lost = on_lost,
            .owner = peer,
        });
    }
    td_link_send(peer->link, envelope, payload, deadline, exchange);
    peer->unflushed = true;
}

void td_client_flush(tensord_client *client)
{
    for (size_t i = 0; i < client->cluster->count; i++) {
        td_peer *peer = &client->peers[i];
        if (peer->unflushed && peer->link)
            td_link_flush(peer->link);
        peer->unflushed = false;
    }
}
