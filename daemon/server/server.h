/* Accepts connections for a worker. Loop thread only. */
#pragma once

#include "daemon/server/config.h"
#include "daemon/server/expiry.h"
#include "daemon/server/log.h"
#include "daemon/server/worker.h"

typedef struct td_connection td_connection;
typedef struct td_drain td_drain;

/* Whoever runs the server. */
typedef struct td_server_owner {
    /* An admin wants the worker stopped; with `now`, without a drain. */
    void (*stop)(void *self, const char *why, bool now);
    void *self;
} td_server_owner;

typedef struct td_server {
    td_worker *worker;
    const td_config *config;
    const td_log *log;
    uint64_t epoch;
    td_server_owner owner;
    td_store *store; /* these two are the worker's */
    td_rpc *rpc;
    size_t max_connections; /* the config's, or fewer if open files are short */
    size_t max_shaking;
    struct evconnlistener *listener;
    struct event *pause;
    uint64_t accepted;
    td_connection *shaking; /* those still in their handshake, oldest first */
    size_t shaking_count;
    td_connection *open;
    bool revoked;           /* its own certificate is, so it serves nobody */
    td_connection *parting; /* once stopped: those that wait for the answer to a `stop` */
    td_drain *drain;        /* NULL until it drains */
    bool must_stop;         /* even if its state cannot be saved */
    td_expiry *expiry;      /* NULL until the first caller */
} td_server;

/* Takes a listening socket, and borrows the rest. */
td_status td_server_new(td_worker *worker, const td_config *config, const td_log *log, int fd,
                        td_server_owner owner, td_server **server, td_error *err);

/* Ends the drain, and answers the requests to stop with `failure`. */
void td_server_resume(td_server *server, const td_error *failure);

/* Stops listening, and ends every connection's requests and attachments. */
void td_server_stop(td_server *server);

/* After td_server_stop(); the worker may be gone. Answers the requests to stop with `outcome`. */
void td_server_free(td_server *server, const td_error *outcome);
