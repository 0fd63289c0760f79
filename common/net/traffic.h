/* The bytes that connections have moved, with TLS's own. Loop thread only. */
#pragma once

#include <stdint.h>

typedef struct td_traffic {
    uint64_t received;
    uint64_t sent;
} td_traffic;
