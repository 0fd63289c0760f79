/* A worker's certificate, the CAs and revocations by which it judges others, and its list of
 * workers: reading them at the start, and again on SIGHUP. */
#pragma once

#include "daemon/server/server.h"

typedef struct td_trust {
    const td_config *config;
    const td_log *log;
    /* These two keep their addresses over a reload. */
    td_cluster *cluster;
    td_tls *tls;
    const td_cluster_worker *entry; /* this worker's, in the cluster */
    struct event *reminder;
} td_trust;

/* Reads and checks the files, and gives the log the worker's name. It needs no loop, and logs
 * nothing. Clear it whether or not this fails, and before the loop is freed if it was watched. */
td_status td_trust_load(td_trust *trust, const td_config *config, td_log *log, td_error *err);
void td_trust_clear(td_trust *trust);

/* Warns of a certificate or a revocation list that runs out, now and once a day. */
void td_trust_watch(td_trust *trust, struct event_base *base);

/* Takes all of the files as they now are, or none, and logs which. Then it ends the connections
 * that may not go on. `server` may be NULL. */
void td_trust_reload(td_trust *trust, td_rpc *rpc, td_server *server);
