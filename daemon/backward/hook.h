/* Hooks, and the lists that nodes and leaves keep of them; hook_runner.h runs them. Loop thread
 * only. */
#pragma once

#include "daemon/backward/node_info.h"

/* In the order in which they run. */
typedef enum td_hook_kind {
    TD_HOOK_TENSOR,
    TD_HOOK_RETAIN_GRAD,
    TD_HOOK_PRE,
    TD_HOOK_POST,
} td_hook_kind;

/* `results` is a borrowed list, or NULL if the waiting task is ending. */
typedef td_status td_closure_done(void *self, const td_bundle *results, td_error *err);

/* A function that lives in an interpreter of the layer above. */
typedef struct td_closure_kind {
    /* Takes `arguments`. `done` runs once, later; a failure goes to `waiter` instead. */
    void (*run)(void *closure, td_task *waiter, td_context *context, td_bundle *arguments,
                td_closure_done *done, void *self);
    void (*free)(void *closure);
} td_closure_kind;

/* What a hook calls: a closure, else a source, else an op or the worker's function of that name. */
typedef struct td_hook_action {
    const char *name;
    const char *source;
    bool is_op;
    td_value arguments; /* a list of constants, or none */
    size_t leading;     /* so many of them come before the gradients */
    const td_closure_kind *closure_kind;
    void *closure;
} td_hook_action;

/* What a hook is on: a leaf, or else a node, of which a tensor is one input. */
typedef struct td_hook_target {
    td_cell *leaf;
    td_edge edge;
} td_hook_target;

typedef struct td_hook td_hook;
struct td_hook {
    size_t references;
    td_engine *engine;
    char id[TD_ID_SIZE];
    uint64_t serial;
    td_hook_kind kind;
    td_hook_target target; /* borrowed until it is removed */
    td_hook_action action;
    td_tensor *retained; /* the sum so far, for TD_HOOK_RETAIN_GRAD */
    size_t weight;
    td_hook **list; /* NULL once it is removed */
    td_hook *prev, *next;
    UT_hash_handle hh;
};

/* Copies the action, but takes its closure if it succeeds. The hook is borrowed. To retain a
 * gradient that is retained already gives the same hook. */
td_status td_hook_add(td_engine *engine, td_hook_target target, td_hook_kind kind,
                      const td_hook_action *action, td_hook **hook, td_error *err);

td_hook *td_hook_find(const td_engine *engine, const char *id); /* or NULL */
void td_hook_remove(td_hook *hook);
void td_hooks_remove_all(td_hook **list);

/* For a pass that is about to run it. */
td_hook *td_hook_ref(td_hook *hook);
void td_hook_unref(td_hook *hook);

/* The first of its list, or NULL. Accepts NULL. */
td_hook *td_leaf_hooks(const td_cell *leaf);

/* The hook that retains the gradient of this edge's tensor, or NULL. */
td_hook *td_hook_retaining(td_edge edge);

/* "tensor", "retain_grad", "pre" or "post". */
const char *td_hook_kind_name(td_hook_kind kind);
