/* Accepts connections for a worker. Loop thread only. */
#pragma once

#include "daemon/dist/worker.h"
#include "daemon/server/config.h"
#include "daemon/server/log.h"

typedef struct td_connection td_connection;

typedef struct td_server {
    td_worker *worker;
    const td_config *config;
    const td_log *log;
    uint64_t epoch;
    struct evconnlistener *listener;
    struct event *pause;
    td_connection *shaking; /* those still in their handshake, oldest first */
    size_t shaking_count;
    td_connection *open;
    bool revoked; /* its own certificate is, so it serves nobody */
} td_server;

/* Takes a listening socket, and borrows the rest. */
td_status td_server_new(td_worker *worker, const td_config *config, const td_log *log, int fd,
                        td_server **server, td_error *err);

/* Stops listening, and closes every connection. */
void td_server_free(td_server *server);
