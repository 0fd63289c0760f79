/* The socket to a Python process: one question at a time, and its answer. Loop thread only.
 *
 * A frame is its type and the size of its header in four bytes each, the size of its payload in
 * eight, the header, and the payload. Type 0 is a value, with its tensors' elements as the payload.
 * Types 1 to 8 are a failure with that status, and 9 is printed text; their header is UTF-8.
 * Type 10 may come at any time, and has the number of a call that can go on, in decimal. */
#pragma once

#include "daemon/functions/python/codec.h"
#include "daemon/store/store.h"

typedef struct td_python_socket td_python_socket;

/* Each of these may free the socket. */
typedef struct td_python_socket_events {
    /* Exactly one of the two is given. The owner may take the answer. */
    void (*answered)(void *owner, td_value *answer, const td_error *failure);
    void (*printed)(void *owner, const char *text);
    void (*woken)(void *owner, uint64_t call);
    /* The socket is of no more use. `cause` is NULL when the other side has closed it. */
    void (*broken)(void *owner, const td_error *cause);
} td_python_socket_events;

/* Takes a connected socket. */
td_python_socket *td_python_socket_new(td_store *store, int fd,
                                       const td_python_socket_events *events, void *owner);
void td_python_socket_free(td_python_socket *sock); /* accepts NULL */

/* Takes the question, whose tensors must be contiguous and in host memory. */
void td_python_socket_ask(td_python_socket *sock, td_value question);

/* While it is paused, it reads nothing. */
void td_python_socket_pause(td_python_socket *sock, bool paused);
