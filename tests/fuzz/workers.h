/* Two workers, w0 and w1, on one loop in the fuzzer's own process, with small limits. */
#pragma once

#include "daemon/server/server.h"

enum {
    TD_FUZZ_WORKERS = 2
};

typedef struct td_fuzz_worker {
    uint16_t port; /* in network order */
    td_tls *tls;
    td_log log;
    td_worker *worker;
    td_server *server;
} td_fuzz_worker;

typedef struct td_fuzz_cluster {
    struct event_base *base;
    td_config config;
    td_cluster *cluster;
    td_tls *admin;
    td_fuzz_worker workers[TD_FUZZ_WORKERS];
} td_fuzz_cluster;

/* The first call starts them, and they stay for all inputs. */
td_fuzz_cluster *td_fuzz_workers(void);

/* One turn of the loop, without waiting. */
void td_fuzz_turn(td_fuzz_cluster *self);

/* One turn, which sleeps until there is an event, and so leaves the processor to the executors. */
void td_fuzz_wait(td_fuzz_cluster *self);

/* Ends all work, contexts and references, and requires that nothing else is then held. The next ids
 * that w0 makes are 7a, 7a1, 7a2 and so on, and those of w1 start with 7b. */
void td_fuzz_reset(td_fuzz_cluster *self);
