/* References in scripts. There is one object for each "WORKER:KEY". An unnamed one that the script
 * owns is dropped when it is collected, or when the script ends. */
#pragma once

#include "daemon/functions/lua/script.h"

typedef struct td_lua_reference {
    td_lua_object object;
    char *text;
    const char *key;
    char worker[TD_WORKER_SIZE];
    bool given; /* it came in the script's arguments */
    bool owned;
    td_context *context; /* that it ends with anyway, if it is owned */
} td_lua_reference;

/* `is_new` may be NULL. */
td_lua_reference *td_lua_push_reference(lua_State *L, const char *text, bool *is_new);

/* NULL unless the value is a reference, or came from ref:itself(). `itself` may be NULL. */
td_lua_reference *td_lua_reference_test(lua_State *L, int index, bool *itself);

/* It does nothing to a named one. `context` may be NULL. */
void td_lua_reference_own(td_lua_reference *reference, td_context *context);

/* The options that td_lua_keep() reads. */
#define TD_LUA_KEEP_OPTIONS "name", "requires_grad", "ttl"

/* Says in the script's message how to keep the results, from the options at `index`. */
Td__Keep *td_lua_keep(lua_State *L, int index);
uint64_t td_lua_ttl_option(lua_State *L, int index); /* in microseconds, or 0 for none */

/* For such a message. It gives a reference for each result. */
extern const td_lua_reply td_lua_kept_reply;

/* Pushes the value of a local key and returns true, unless it is missing or not ready. */
bool td_lua_push_local(lua_State *L, const char *key);

/* Waits for the value of the reference at `index`. */
int td_lua_fetch(lua_State *L, int index);

/* ---- drops.c */

/* Drops it now if it is here, and otherwise with td_lua_send_drops(). */
void td_lua_drop(td_lua_state *state, const char *worker, const char *key);

/* The same for every result of the request that had this id. */
void td_lua_drop_results(td_lua_state *state, const char *worker, const char *id);

/* With a script, its `drops` counts the answers to come, each of which wakes `dropped`. */
void td_lua_send_drops(td_lua_state *state, td_script *script);

/* Gives the unnamed references in a script's results holders of their own, for whoever gets them.
 * That is done by the task's next continuation. */
td_status td_lua_fork_results(td_script *script, td_error *err);

/* Drops those again, since nobody will get them. */
void td_lua_drop_forks(td_script *script);
void td_lua_forks_free(struct td_lua_fork *forks); /* accepts NULL */
