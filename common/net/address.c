#include "common/net/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/file.h"

enum {
    HOST_SIZE = 256
};

static bool is_host_name(const char *host)
{
    for (const char *c = host; *c; c++) {
        if ((unsigned char)*c > 127 || (!isalnum((unsigned char)*c) && !strchr("-_.", *c)))
            return false;
    }
    return true;
}

static bool is_ipv6(const char *host)
{
    char digits[HOST_SIZE];
    struct in6_addr parsed;
    snprintf(digits, sizeof digits, "%.*s", (int)strcspn(host, "%"), host);
    return inet_pton(AF_INET6, digits, &parsed) == 1;
}

/* Returns what is wrong with the address, or NULL. */
static const char *split(const char *address, char host[HOST_SIZE], const char **port)
{
    const char *colon = strrchr(address, ':');
    if (strstr(address, "://"))
        return "it takes no scheme";
    if (!colon || !colon[1] || strchr(colon, ']'))
        return "it has no port";
    *port = colon + 1;
    size_t digits = strspn(*port, "0123456789");
    if ((*port)[digits] || digits > 5 || strtol(*port, NULL, 10) > 65535)
        return "the port must be a number up to 65535";

    size_t length = (size_t)(colon - address);
    bool bracketed = length >= 2 && address[0] == '[' && colon[-1] == ']';
    length -= bracketed ? 2 : 0;
    if (length == 0)
        return "it has no host";
    if (length >= HOST_SIZE)
        return "the host is too long";
    memcpy(host, address + bracketed, length);
    host[length] = '\0';
    if (bracketed)
        return is_ipv6(host) ? NULL : "the brackets must hold an IPv6 address";
    if (strchr(host, ':'))
        return "an IPv6 address needs brackets";
    return is_host_name(host) ? NULL : "a host takes letters, digits, '-', '_' and '.'";
}

static td_status parse(const char *address, char host[HOST_SIZE], const char **port, td_error *err)
{
    const char *problem = split(address, host, port);
    if (problem)
        return td_fail(err, TD_INVALID,
                       "'%.300s' is not an address such as host:7000 or [::1]:7000: %s", address,
                       problem);
    return TD_OK;
}

td_status td_address_check(const char *address, td_error *err)
{
    char host[HOST_SIZE];
    const char *port;
    return parse(address, host, &port, err);
}

td_status td_address_check_dialable(const char *address, td_error *err)
{
    char host[HOST_SIZE];
    const char *port = NULL;
    TD_TRY(parse(address, host, &port, err));
    if (strtol(port, NULL, 10) == 0 || strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0)
        return td_fail(err, TD_INVALID,
                       "others cannot dial %s: give the host's own address and port", address);
    return TD_OK;
}

bool td_address_is_named(const char *address)
{
    char host[HOST_SIZE];
    const char *port = NULL;
    struct in_addr parsed;
    return !split(address, host, &port) && *address != '[' && !inet_aton(host, &parsed) &&
           strcasecmp(host, "localhost") != 0;
}

td_status td_address_resolve(const char *address, bool may_block, struct addrinfo **list,
                             td_error *err)
{
    char host[HOST_SIZE];
    const char *port = NULL;
    *list = NULL;
    TD_TRY(parse(address, host, &port, err));
    struct addrinfo hints = {
        .ai_socktype = SOCK_STREAM,
        .ai_flags = AI_NUMERICSERV | (may_block ? 0 : AI_NUMERICHOST),
    };
    int result = getaddrinfo(host, port, &hints, list);
    if (result == 0 || (result == EAI_NONAME && !may_block))
        return TD_OK;
    if (result == EAI_SYSTEM)
        return td_fail(err, TD_UNREACHABLE, "cannot resolve %s: %s", host,
                       td_system_text(errno).text);
    return td_fail(err, TD_UNREACHABLE, "cannot resolve %s: %s", host,
                   result == EAI_AGAIN ? "the name server does not answer" : "no such host");
}

/* Returns the socket, or the negated errno. */
static int listen_at(const struct addrinfo *place)
{
    int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (place->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, place->ai_addr, place->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int cause = errno;
    close(fd);
    return -cause;
}

/* An IPv6 socket takes IPv4 callers too, where the kernel has IPv6 at all. */
static const char *spell_out_wildcard(const char *address, char spelt[TD_ADDRESS_SIZE])
{
    if (strncmp(address, "*:", 2) != 0)
        return address;
    int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe >= 0)
        close(probe);
    snprintf(spelt, TD_ADDRESS_SIZE, "%s%s", probe >= 0 ? "[::]" : "0.0.0.0", address + 1);
    return spelt;
}

td_status td_address_check_listenable(const char *address, td_error *err)
{
    char spelt[TD_ADDRESS_SIZE];
    return td_address_check(spell_out_wildcard(address, spelt), err);
}

td_status td_address_listen(const char *address, int *fd, td_error *err)
{
    char spelt[TD_ADDRESS_SIZE];
    address = spell_out_wildcard(address, spelt);
    struct addrinfo *list;
    TD_TRY(td_address_resolve(address, true, &list, err));
    /* A port in use is final: on a name's other address, callers would reach the wrong process. */
    int result = -EADDRNOTAVAIL;
    for (struct addrinfo *place = list; place && result < 0 && result != -EADDRINUSE;
         place = place->ai_next)
        result = listen_at(place);
    freeaddrinfo(list);
    if (result < 0)
        return td_fail(err, TD_FAILED, "cannot listen on %s: %s", address,
                       td_system_text(-result).text);
    *fd = result;
    return TD_OK;
}

td_status td_address_adopt(int fd, td_error *err)
{
    int listens = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) != 0 ||
        !listens || fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0 ||
        fcntl(fd, F_SETFD, FD_CLOEXEC) != 0)
        return td_fail(err, TD_INVALID, "file descriptor %d is not a listening socket", fd);
    return TD_OK;
}

static bool spell(const struct sockaddr_storage *place, socklen_t size,
                  char address[TD_ADDRESS_SIZE])
{
    char host[HOST_SIZE];
    char port[8];
    if ((place->ss_family != AF_INET && place->ss_family != AF_INET6) ||
        getnameinfo((const struct sockaddr *)place, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    if (place->ss_family == AF_INET6)
        snprintf(address, TD_ADDRESS_SIZE, "[%s]:%s", host, port);
    else
        snprintf(address, TD_ADDRESS_SIZE, "%s:%s", host, port);
    return true;
}

td_status td_address_of(int fd, char address[TD_ADDRESS_SIZE], td_error *err)
{
    struct sockaddr_storage place = {0};
    socklen_t size = sizeof place;
    if (getsockname(fd, (struct sockaddr *)&place, &size) != 0 || !spell(&place, size, address))
        return td_fail(err, TD_INVALID, "descriptor %d is not an IPv4 or IPv6 socket", fd);
    return TD_OK;
}

void td_address_of_peer(int fd, char address[TD_ADDRESS_SIZE])
{
    struct sockaddr_storage place = {0};
    socklen_t size = sizeof place;
    if (getpeername(fd, (struct sockaddr *)&place, &size) != 0 || !spell(&place, size, address))
        snprintf(address, TD_ADDRESS_SIZE, "unknown");
}
