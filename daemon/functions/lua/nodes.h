/* Autograd nodes and hooks in scripts. An object has only the node's id, and asks its worker for
 * the rest. */
#pragma once

#include "daemon/functions/lua/api.h"

static inline td_engine *td_lua_engine(lua_State *L)
{
    return td_lua_state_of(L)->lua->functions->engine;
}

/* A node, or a hook. */
typedef struct td_lua_id {
    td_lua_object object;
    char worker[TD_WORKER_SIZE];
    char key[TD_ID_SIZE];
} td_lua_id;

extern const td_lua_class td_lua_node_class;

/* Pushes an object of either class for "WORKER:ID". */
td_lua_id *td_lua_push_id(lua_State *L, const td_lua_class *class, const char *text);

/* The metamethods of both. */
extern const luaL_Reg td_lua_id_metamethods[];

/* As td_lua_handle(), but also for a node. */
Td__Handle *td_lua_target(lua_State *L, int index, td_message *message);

/* ---- hooks.c: methods of nodes */

int td_lua_register_prehook(lua_State *L);
int td_lua_register_posthook(lua_State *L);

extern const td_lua_class td_lua_hook_class;
