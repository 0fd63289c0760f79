/* Makes a TCP connection without blocking the loop. A host name is resolved on a thread of its
 * own, and its addresses are tried in turn. The owner keeps the deadline. */
#pragma once

#include "common/error.h"

struct event_base;
typedef struct td_dialer td_dialer;

/* Runs once, from the loop, with a socket that the owner takes or with a failure. It may free the
 * dialer. */
typedef void (*td_dialed)(void *owner, int fd, const td_error *failure);

td_dialer *td_dialer_new(struct event_base *base, const char *address, td_dialed dialed,
                         void *owner);
void td_dialer_free(td_dialer *dialer); /* accepts NULL */
