/* Interpreters. A call has one to itself, so that its memory is its own. Afterwards the interpreter
 * serves a later call, unless the script changed a library or left much behind. */
#pragma once

#include "daemon/functions/lua/api.h"
#include "daemon/functions/lua/engine.h"

typedef struct td_lua_state td_lua_state;

struct td_lua {
    td_functions *functions;
    td_store *store;
    int64_t started;
    td_lua_limits limits;
    td_lua_state *idle;
    size_t idle_count;
    size_t busy;     /* interpreters in use, and callbacks that are running */
    uint64_t serial; /* the last that a function, a script or an object got */
};

struct td_lua_state {
    td_work_item closing;
    size_t references;
    td_lua *lua;
    td_budget *budget;
    lua_State *L;          /* the main thread, which runs no script */
    td_function *function; /* whose call it serves */
    td_request *request;   /* that call, while it lasts */
    uint32_t depth;
    td_script *running;
    td_lua_object *objects;  /* oldest first */
    td_lua_object *released; /* released, but perhaps not yet collected */
    struct td_lua_drops *drops;
    size_t used;
    size_t largest;          /* allocation */
    uint64_t external_bytes; /* bytes that the collector cannot see, since it last ran */
    size_t live_bytes;       /* `used`, when it last held no garbage */
    size_t unchecked;        /* allocated since the budget was last asked */
    bool over_budget;        /* the last refusal was the worker's limit, and not the script's */
    bool tainted;
    td_lua_state *next;
};

/* Fails with TD_LIMIT if one more script would be too many. */
td_status td_lua_admit(const td_lua *lua, td_error *err);

td_status td_lua_state_take(td_lua *lua, td_function *function, td_lua_state **state,
                            td_error *err);
td_lua_state *td_lua_state_ref(td_lua_state *state);
void td_lua_state_unref(td_lua_state *state); /* accepts NULL */

td_lua_state *td_lua_state_of(lua_State *L);

/* Fails with TD_LIMIT if the worker is too full for a script to go on, even without its garbage. */
td_status td_lua_state_admit(td_lua_state *state, td_error *err);

/* Collects garbage if the tensors that were made since the last time are worth it. */
void td_lua_maybe_collect(lua_State *L);

/* Goes over the objects that are newer than the serial `since`, newest first. Start with NULL. */
td_lua_object *td_lua_object_before(const td_lua_state *state, const td_lua_object *object,
                                    uint64_t since);

/* Detaches the objects that a script made. */
void td_lua_objects_detach(td_lua_state *state, uint64_t script_serial);
void td_lua_objects_release(td_lua_state *state);
void td_lua_objects_free(td_lua_state *state); /* after lua_close() */

/* Pushes the registry's table of that name, which is made if need be. Returns whether it was. */
bool td_lua_push_registered(lua_State *L, const char *name);

/* The registry's tables that belong to one call. */
#define TD_LUA_REFERENCES "td.references"
#define TD_LUA_TEXTS "td.texts"
