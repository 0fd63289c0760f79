/* One caller's connection: turns its messages into requests, and sends their answers. Loop thread
 * only. */
#pragma once

#include "daemon/server/server.h"

/* Takes the socket. The connection is in the server's lists until it closes. */
void td_connection_accept(td_server *server, int fd);

/* Cancels its requests, and ends what is attached to it. The caller is told `reason`, if given. */
void td_connection_close(td_connection *connection, const td_error *reason);

/* After a reload: ends the connections that rest on a revoked certificate or on a CA that is gone,
 * and those of workers that have left the list. */
void td_connections_review(td_server *server);

/* The same, as the worker stops. One that has asked for that stays open in `parting`, and serves
 * nothing more, until td_connection_part() answers and closes it. */
void td_connection_dismiss(td_connection *connection, const td_error *reason);
void td_connection_part(td_connection *connection, const td_error *outcome);

/* Microseconds since it was accepted. */
uint64_t td_connection_age(const td_connection *connection);

/* Whether every answer has reached its caller's host. */
bool td_connections_are_flushed(const td_server *server);

/* See daemon/rpc/keepalive.h. */
void td_connections_keepalive(td_server *server);
