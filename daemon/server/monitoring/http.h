/* A small HTTP server for GET and HEAD, with limits on size, time and connections. Loop thread
 * only. */
#pragma once

#include <stdio.h>

#include "common/error.h"

struct event_base;
typedef struct td_http td_http;

/* Writes the page at `path`, and returns its HTTP status. It may change `*content_type`, which is
 * plain text. */
typedef int (*td_http_page)(void *owner, const char *path, FILE *out, const char **content_type);

/* Takes a listening socket. */
td_status td_http_new(struct event_base *base, int fd, td_http_page page, void *owner,
                      td_http **http, td_error *err);
void td_http_free(td_http *http);

/* Ends the connections whose time is up. Call it about once a second. */
void td_http_sweep(td_http *http);
