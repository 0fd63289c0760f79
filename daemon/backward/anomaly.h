/* Looks for NaN and infinity in a node's gradients. Loop thread only. */
#pragma once

#include "daemon/backward/hook.h"

/* Who made the gradients. */
typedef enum td_suspect {
    TD_SUSPECT_SUM, /* of what reached the node, every part of which was finite */
    TD_SUSPECT_HOOK,
    TD_SUSPECT_NODE,
} td_suspect;

/* Its owner embeds it, and fills the first six fields. All is borrowed. */
typedef struct td_anomaly_check {
    td_engine *engine;
    td_node *node;
    td_tensor *const *gradients; /* NULL stands for none */
    uint32_t count;
    td_suspect suspect;
    const td_hook *hook;

    const char *found; /* "NaN" or "infinity" */
    uint32_t place;
    td_task *task;
    td_continuation then;
    void *self;
} td_anomaly_check;

/* The task fails, naming the suspect, or else goes on with `then`. */
td_status td_anomaly_check_begin(td_anomaly_check *check, td_task *task, td_continuation then,
                                 void *self, td_error *err);
