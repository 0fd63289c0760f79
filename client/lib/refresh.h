/* Keeps a long-lived client's certificate, CA and revocations in step with their files. */
#pragma once

#include <stdint.h>

#include "common/cluster.h"

struct tensord_client;

typedef struct td_refresh {
    td_cluster files; /* only the four paths, absolute, since the program may change its folder */
    int64_t due;
    uint64_t stamp; /* of the files, as they were last read */
} td_refresh;

/* Call it before the files are first read. */
void td_refresh_init(td_refresh *refresh, const td_cluster *cluster);
void td_refresh_clear(td_refresh *refresh);

/* With the loop lock, outside any callback. At most once a second it looks at the files. If they
 * have changed and are good, it takes them, and ends the connections that may not go on. */
void td_refresh_run(struct tensord_client *client);
