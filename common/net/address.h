/* Addresses: "127.0.0.1:7000", "[::1]:7000" or "host:7000". */
#pragma once

#include <stdbool.h>

#include "common/error.h"

enum {
    TD_ADDRESS_SIZE = 272
};

/* Checks the spelling, without resolving. */
td_status td_address_check(const char *address, td_error *err);

/* The same, and it refuses port 0 and the addresses that stand for every interface. */
td_status td_address_check_dialable(const char *address, td_error *err);

/* The same as the first, for td_address_listen(). */
td_status td_address_check_listenable(const char *address, td_error *err);

/* Whether a well-spelt address has a host name other than "localhost". */
bool td_address_is_named(const char *address);

/* A listening socket, close-on-exec, that may reuse the address. Port 0 picks a free one. Blocks
 * to resolve a host name. "*:PORT" is every interface, IPv4 and IPv6. */
td_status td_address_listen(const char *address, int *fd, td_error *err);

/* Checks that an inherited descriptor listens, and makes it non-blocking and close-on-exec. */
td_status td_address_adopt(int fd, td_error *err);

/* The address that a socket is bound to. */
td_status td_address_of(int fd, char address[TD_ADDRESS_SIZE], td_error *err);

/* The address at the other end of a socket, or "unknown". */
void td_address_of_peer(int fd, char address[TD_ADDRESS_SIZE]);

/* Release the list with freeaddrinfo(). With `may_block` false, a host name gives a NULL list. */
struct addrinfo;
td_status td_address_resolve(const char *address, bool may_block, struct addrinfo **list,
                             td_error *err);
