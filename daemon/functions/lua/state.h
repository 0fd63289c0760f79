/* Interpreters and their objects. A call has an interpreter to itself, so that its memory is its
 * own. A later call reuses it, unless the script changed a library or left much behind. */
#pragma once

#include "daemon/functions/lua/engine.h"
#include "daemon/functions/lua/errors.h"

typedef struct td_lua_state td_lua_state;
typedef struct td_lua_object td_lua_object;
typedef struct td_script td_script;

/* What the core needs from the API that is built on it. */
typedef struct td_lua_bindings {
    void (*open_globals)(lua_State *L); /* of a new interpreter */
    /* These add to a new metatable, which is on top. */
    void (*open_tensor)(lua_State *L);
    void (*open_reference)(lua_State *L);
} td_lua_bindings;

struct td_lua {
    td_functions *functions;
    const td_lua_bindings *bindings;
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
    td_store *store;
    td_rpc *rpc;
    td_budget *budget;
    lua_State *L;          /* the main thread, which runs no script */
    td_function *function; /* whose call it serves */
    td_request *request;   /* that call, while it lasts */
    uint32_t depth;
    td_script *running;
    td_lua_object *objects;  /* oldest first */
    td_lua_object *released; /* but perhaps not yet collected */
    struct td_lua_drops *drops;
    size_t used;
    size_t largest;          /* allocation */
    uint64_t external_bytes; /* that the collector cannot see, since it last ran */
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

/* Fails with TD_LIMIT if the worker is too full for a script to go on, even without its garbage. */
td_status td_lua_state_admit(td_lua_state *state, td_error *err);

/* Collects garbage if the tensors that were made since the last time are worth it. */
void td_lua_maybe_collect(lua_State *L);

/* The registry's tables that belong to one call. */
#define TD_LUA_REFERENCES "td.references"
#define TD_LUA_TEXTS "td.texts"

/* ---- Objects: every userdata that a script can reach stands for one. Each starts with a
 * td_lua_object. */

/* A list of {name, function} rows, with the row of NULLs that ends it. */
#define TD_LUA_FUNCTIONS(...) ((const luaL_Reg[]){__VA_ARGS__, {NULL, NULL}})

typedef struct td_lua_class {
    const char *name;
    size_t size;
    /* The rest is optional. */
    const luaL_Reg *methods;
    const luaL_Reg *metamethods;
    void (*open)(lua_State *L); /* adds to the new metatable, which is on top */
    /* The script that made it is ending. It may still be used by a function that outlives the
     * script, so it stays valid, but drops its edges, cells and what ends with the script. This
     * runs any number of times, and at least once before `release`. Neither may call Lua. */
    void (*detach)(td_lua_object *object);
    void (*release)(td_lua_object *object);
} td_lua_class;

struct td_lua_object {
    const td_lua_class *class;
    td_lua_state *state;
    uint64_t serial;
    uint64_t script_serial; /* of the script that made it */
    td_lua_object *prev, *next;
};

/* Pushes a zeroed object, which has one user value. */
void *td_lua_object_new(lua_State *L, const td_lua_class *class);
const td_lua_class *td_lua_class_of(lua_State *L, int index);                 /* or NULL */
void *td_lua_object_test(lua_State *L, int index, const td_lua_class *class); /* or NULL */
void *td_lua_object_check(lua_State *L, int index, const td_lua_class *class, const char *what);

/* Goes over the objects that are newer than the serial `since`, newest first. Start with NULL. */
td_lua_object *td_lua_object_before(const td_lua_state *state, const td_lua_object *object,
                                    uint64_t since);

/* Detaches the objects that a script made. */
void td_lua_objects_detach(td_lua_state *state, uint64_t script_serial);
void td_lua_objects_release(td_lua_state *state);
void td_lua_objects_free(td_lua_state *state); /* after lua_close() */
