/* Compiles and defines user functions in Lua, for the rest of the daemon. Loop thread only. */
#pragma once

#include "daemon/functions/function.h"

typedef struct td_lua td_lua;

typedef struct td_lua_limits {
    uint64_t scripts; /* that run, or whose functions wait for a backward pass */
    uint64_t memory;  /* of one, without its tensors' elements */
    uint64_t time;    /* microseconds */
    uint64_t size;    /* of its source */
    uint64_t depth;   /* of nested calls */
} td_lua_limits;

/* Free it after the worker, whose nodes and cells may hold Lua functions. */
td_lua *td_lua_new(td_functions *functions, td_lua_limits limits);
void td_lua_free(td_lua *lua); /* accepts NULL */

/* A function for one call. Mistakes in the source show when it runs. */
td_status td_lua_function_new(td_lua *lua, const char *name, const char *source,
                              td_function **function, td_error *err);

/* Whether td_lua_function_new() would take the source, and it compiles. */
td_status td_lua_check(td_lua *lua, const char *name, const char *source, td_error *err);

/* Compiles the source, and adds it to the worker's functions. */
td_status td_lua_define(td_lua *lua, const char *name, const char *source, td_error *err);

/* Borrowed. NULL for a function in another language. */
const char *td_lua_source(const td_function *function);
