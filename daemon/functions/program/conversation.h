/* The conversations of a model with a cache, on its first worker. Loop thread only.
 *
 * A snapshot is what one successful call left: the cache's sizes, which are here, and its tensors,
 * which each stage keeps as a reference under the call's id. A snapshot never changes, so a call
 * that fails has spoilt nothing, and conversations can share one.
 *
 * To its user a conversation is a small tensor, its handle. It ends when nothing else holds that.
 */
#pragma once

#include "daemon/functions/program/deployment.h"

typedef struct td_snapshot {
    size_t references;
    const td_deployment *deployment;
    const td_graph_plan *graph;
    char id[TD_ID_SIZE];
    int64_t sizes[]; /* one for each of the graph's cached sizes */
} td_snapshot;

td_snapshot *td_snapshot_new(const td_deployment *deployment, const td_graph_plan *graph,
                             const char *id);

/* With the last reference, the stages' tensors are dropped. Accepts NULL. */
void td_snapshot_unref(td_snapshot *snapshot);

/* A task's place among those that use a conversation. Its owner embeds it, zeroed. */
typedef struct td_cache_use {
    struct td_conversation *conversation;
    td_queue waiting;
    struct td_cache_use *prev, *next;
} td_cache_use;

/* The task's next continuation runs once all earlier uses have ended. */
td_status td_cache_use_begin(td_cache_use *use, td_deployment *deployment, const td_value *handle,
                             td_task *task, td_error *err);

/* Borrowed. NULL before the conversation's first successful call. */
td_snapshot *td_cache_use_snapshot(const td_cache_use *use);

/* Unless `next` is NULL, the conversation takes it and goes on from there. Accepts a zeroed use. */
void td_cache_use_end(td_cache_use *use, td_snapshot *next);

/* For td_function_kind: NAME.new_cache. */
td_status td_new_cache_start(td_invocation *invocation, td_error *err);
void td_new_cache_clear(td_invocation *invocation);

/* Ends those of a model that has been removed. One that is in use ends after that. */
void td_conversations_end(td_deployment *deployment);
