/* What a file needs to add to the Lua API, along with its row in modules.def. Loop thread only.
 *
 * The API is built on a core that never calls it, except through td_lua_bindings. From the bottom,
 * the core is errors.h, state.h, script.h, values.h and requests.h. */
#pragma once

#include "daemon/backward/hook.h"
#include "daemon/functions/lua/requests.h"

/* Each list is an optional TD_LUA_FUNCTIONS(). A name here hides the op of that name. */
typedef struct td_lua_module {
    const luaL_Reg *functions;         /* td.NAME(...) */
    const luaL_Reg *tensor_methods;    /* x:NAME(...) */
    const luaL_Reg *tensor_properties; /* x.NAME; they get x, and cannot wait */
    const luaL_Reg *reference_methods;
} td_lua_module;

#define TD_LUA_MODULE(name) extern const td_lua_module td_lua_module_##name;
#include "daemon/functions/lua/modules.def"
#undef TD_LUA_MODULE

/* ---- What the modules share */

/* Applies an op to the whole stack, and may wait: `return td_lua_apply(L, "add");` */
int td_lua_apply(lua_State *L, const char *op);

/* Pushes the function of an op. An unknown name is an error, with a suggestion. */
void td_lua_push_op(lua_State *L, const char *name);

int td_lua_tensor_text(lua_State *L);
int td_lua_tensor_item(lua_State *L);
void td_lua_add_operators(lua_State *L); /* to the metatable on top */
int td_lua_print(lua_State *L);

/* Pushes a variable that stops the recording of edges until it is closed. */
void td_lua_push_no_grad(lua_State *L);

/* For a function that takes a body to run, or else gives a variable to close. */
void td_lua_check_body(lua_State *L);
/* Returns the object on top, or calls the function below it and closes the object after that. */
int td_lua_return_or_run_body(lua_State *L);

/* The options that td_lua_keep() reads. */
#define TD_LUA_KEEP_OPTIONS "name", "requires_grad", "ttl"

/* Says in the script's message how to keep the results, from the options at `index`. */
Td__Keep *td_lua_keep(lua_State *L, int index);

/* For such a message. It gives a reference for each result. */
extern const td_lua_reply td_lua_kept_reply;

/* Waits for the value of the reference at `index`. */
int td_lua_fetch(lua_State *L, int index);

/* Handles for one parameter, or for any number in tables. */
Td__Handle **td_lua_parameters(lua_State *L, int index, td_message *message, size_t *count);

/* Pushes the values of the locals that a function uses, and then a script that takes them before
 * the function's own arguments. Returns the number of values. */
int td_lua_push_sendable(lua_State *L, int index);

/* Fills a call in the script's message. The stack has the worker or its table of options, the
 * function or its name, and the arguments. Returns how many values a function put before those. */
int td_lua_fill_call(lua_State *L, td_message *message, Td__Call *call);

/* ---- Callbacks: Lua functions that are called later, also after their script has ended. One keeps
 * that script's variables, and its place under max-scripts. The last two functions here make
 * up a td_closure_kind. */

typedef struct td_lua_callback td_lua_callback;

td_lua_callback *td_lua_callback_new(lua_State *L, int index);
void td_lua_callback_free(void *closure); /* accepts NULL; runs go on */

/* Calls the function with `arguments`, a list that it takes, in a task of its own. It records no
 * edges. `waiter` has a background wait until `done`, and `context` may be NULL.
 * `done` runs exactly once, never inside this call, and a failure of its own fails `waiter`. Its
 * results are NULL also if `waiter` has been given a failure. */
void td_lua_callback_run(void *closure, td_task *waiter, td_context *context, td_bundle *arguments,
                         td_closure_done *done, void *self);
