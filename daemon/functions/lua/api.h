/* What a file needs to add to the Lua API, along with its row in modules.def. Loop thread only.
 *
 * Any function that takes a lua_State may raise an error or yield, and both are a longjmp: keep
 * nothing in a local that needs freeing. Put it in an object, or in the script's scratch. */
#pragma once

#include <lauxlib.h>
#include <lua.h>

#include "daemon/rpc/peer_call.h"
#include "daemon/store/cell.h"
#include "daemon/store/op_run.h"

/* Each list is optional, and ends with a row of NULLs. A name here hides the op of that name. */
typedef struct td_lua_module {
    const luaL_Reg *functions;         /* td.NAME(...) */
    const luaL_Reg *tensor_methods;    /* x:NAME(...) */
    const luaL_Reg *tensor_properties; /* x.NAME; they get x, and cannot wait */
    const luaL_Reg *reference_methods;
} td_lua_module;

#define TD_LUA_MODULE(name) extern const td_lua_module td_lua_module_##name;
#include "daemon/functions/function.h"
#include "daemon/functions/lua/modules.def"
#undef TD_LUA_MODULE

/* ---- The script that is running */

typedef struct td_script td_script;

static inline td_script *td_lua_script(lua_State *L)
{
    return *(td_script **)lua_getextraspace(L);
}

td_store *td_lua_store(lua_State *L);
td_functions *td_lua_functions(lua_State *L);
td_task *td_lua_task(lua_State *L);

/* The current context, or NULL. The second gives NULL also inside td.no_grad(). */
td_context *td_lua_context(lua_State *L);
td_context *td_lua_recording(lua_State *L);
td_context *td_lua_require_context(lua_State *L, const char *what);

/* An empty bundle that the script frees. It is good until the next call of this, or a yield. */
td_bundle *td_lua_scratch(lua_State *L);

/* Call it after work that may have been long: the script then soon lets others run. */
void td_lua_check_slice(lua_State *L);

/* To wait for something other than a request: td_lua_check_can_wait(), begin a td_wait on the
 * script's task, and `return lua_yieldk(L, 0, 0, continuation)`. */
void td_lua_check_can_wait(lua_State *L);

/* ---- Errors. A script may catch them; if it does not, the status is its exit code. */

_Noreturn void td_lua_raise(lua_State *L, const td_error *err);
_Noreturn void td_lua_fail(lua_State *L, td_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* `TD_LUA_TRY(L, td_name_check(name, &err))`; the macro declares `err`. */
#define TD_LUA_TRY(L, expression)    \
    do {                             \
        td_error err;                \
        if ((expression) != TD_OK)   \
            td_lua_raise((L), &err); \
    } while (0)

/* "WHAT must be EXPECTED, not a TYPE" */
_Noreturn void td_lua_fail_type(lua_State *L, int index, const char *what, const char *expected);

/* A string without NUL. */
const char *td_lua_check_text(lua_State *L, int index, const char *what);
double td_lua_check_number(lua_State *L, int index, const char *what);

/* ---- Options: a table at a positive index, or nil. `known` ends with NULL. */

void td_lua_check_options(lua_State *L, int index, const char *const *known);
bool td_lua_push_option(lua_State *L, int index, const char *key); /* pushes nothing for nil */
const char *td_lua_text_option(lua_State *L, int index, const char *key); /* or NULL */
double td_lua_number_option(lua_State *L, int index, const char *key, double fallback);
bool td_lua_flag_option(lua_State *L, int index, const char *key);

/* ---- Objects: every userdata that a script can reach stands for one. Each starts with a
 * td_lua_object. */

typedef struct td_lua_object td_lua_object;

typedef struct td_lua_class {
    const char *name;
    size_t size;
    /* The rest is optional. */
    const luaL_Reg *methods;
    const luaL_Reg *metamethods;
    void (*open)(lua_State *L); /* adds to the new metatable, which is on top */
    /* The script that made it is ending. It may still be used by a function that outlives the
     * script, so it stays valid, but lets go of edges, cells and what ends with the script. This
     * runs any number of times, and at least once before `release`. Neither may call Lua. */
    void (*detach)(td_lua_object *object);
    void (*release)(td_lua_object *object);
} td_lua_class;

struct td_lua_object {
    const td_lua_class *class;
    struct td_lua_state *state;
    uint64_t serial;
    uint64_t script_serial; /* the serial of its script */
    td_lua_object *prev, *next;
};

/* Pushes a zeroed object, which has one user value. */
void *td_lua_object_new(lua_State *L, const td_lua_class *class);
const td_lua_class *td_lua_class_of(lua_State *L, int index);                 /* or NULL */
void *td_lua_object_test(lua_State *L, int index, const td_lua_class *class); /* or NULL */
void *td_lua_object_check(lua_State *L, int index, const td_lua_class *class, const char *what);

/* ---- Tensors and other values */

typedef struct td_lua_tensor {
    td_lua_object object;
    td_cell *leaf; /* a parameter has its value there, and the next two are empty */
    td_tensor *tensor;
    td_edge edge;
} td_lua_tensor;

extern const td_lua_class td_lua_tensor_class;

static inline td_tensor *td_lua_tensor_value(const td_lua_tensor *x)
{
    return x->leaf ? td_cell_tensor(x->leaf) : x->tensor;
}

td_lua_tensor *td_lua_check_tensor(lua_State *L, int index, const char *what);

/* Its edge in `context`, which may be NULL. Borrowed. */
td_edge td_lua_tensor_edge(lua_State *L, const td_lua_tensor *x, td_context *context);

/* These take references of their own. */
td_lua_tensor *td_lua_push_tensor(lua_State *L, td_tensor *tensor, td_edge edge);
void td_lua_push_leaf(lua_State *L, td_cell *leaf);
void td_lua_push_value(lua_State *L, const td_bundle *bundle, const td_value *value);
int td_lua_push_items(lua_State *L, const td_bundle *list); /* returns their number */

typedef enum td_lua_reading {
    TD_LUA_VALUES,    /* references are refused */
    TD_LUA_ARGUMENTS, /* a trailing table with keys gives keywords; see td_lua_add_values() */
    TD_LUA_RESULTS,   /* references stand for themselves */
} td_lua_reading;

/* Appends the stack's values from `first` to `last` to a bundle that is a list, or empty. Tensors
 * get their edges in `context`, which may be NULL. */
void td_lua_read(lua_State *L, int first, int last, td_lua_reading reading, td_context *context,
                 td_bundle *list);

/* Applies an op to the whole stack, and may wait: `return td_lua_apply(L, "add");` */
int td_lua_apply(lua_State *L, const char *op);

/* ---- Requests, to any worker or this one:
 *
 *     td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_GRADIENT);
 *     ... fill it ...
 *     td_lua_send(L, worker, &td_lua_values_reply, 0);
 *     return td_lua_await(L);              or `return 1`, to give the script the future */

/* A message in the current context. It is the script's until it is sent. */
td_message *td_lua_message(lua_State *L, Td__Envelope__BodyCase body);

/* Appends a list to that message's values. Of those read as arguments, a reference stands for its
 * tensor unless it came from ref:itself(). */
void td_lua_add_values(lua_State *L, const td_bundle *list);

/* A handle in that message for a reference, or for a tensor, which has a key until the answer. Its
 * `worker` is never empty. */
Td__Handle *td_lua_handle(lua_State *L, int index, const char *what);

/* Handles for one parameter, or for any number in tables. */
Td__Handle **td_lua_parameters(lua_State *L, int index, td_message *message, size_t *count);

typedef struct td_lua_future td_lua_future;

typedef struct td_lua_reply {
    Td__Envelope__BodyCase body;
    /* Optional. Pushes the results and returns their number, when the script first asks. */
    int (*decode)(lua_State *L, td_lua_future *future);
    /* Optional. The script will never have the results; `call.response` is NULL if none came. */
    void (*discard)(td_lua_future *future);
} td_lua_reply;

extern const td_lua_reply td_lua_done_reply, td_lua_values_reply;

struct td_lua_future {
    td_lua_object object;
    td_peer_call call;
    char worker[TD_WORKER_SIZE];

    const td_lua_reply *reply;
    struct td_lua_temp_key *temp_keys;
    struct td_print_relay *prints;
    td_queue waiters;
    int registry_ref;
    size_t charge;
    bool done, relayed;
    int result_count; /* -1 until they are decoded */
    td_status status;
    char *message;
};

/* Sends the message, and pushes a future. Values on the stack stay alive until the answer.
 * `timeout` is in seconds, and 0 leaves the script's deadline. */
td_lua_future *td_lua_send(lua_State *L, const char *worker, const td_lua_reply *reply,
                           double timeout);

/* Waits for the future on top of the stack, and returns its results or raises its failure. */
int td_lua_await(lua_State *L);

/* ---- Callbacks: Lua functions that are called later, also after their script has ended. One keeps
 * that script's variables, and its place under max-scripts. */

typedef struct td_lua_callback td_lua_callback;

td_lua_callback *td_lua_callback_new(lua_State *L, int index);
void td_lua_callback_free(td_lua_callback *callback); /* accepts NULL; runs go on */

/* Runs exactly once, never inside td_lua_callback_run(). `results` is a borrowed list, or NULL if
 * the waiting task is ending or has been given the failure. A failure of its own fails that task.
 */
typedef td_status td_lua_callback_done(void *self, const td_bundle *results, td_error *err);

/* Calls the function with `arguments`, a list that it takes, in a task of its own. It records no
 * edges. `waiter` has a background wait until `done`, and `context` may be NULL. */
void td_lua_callback_run(td_lua_callback *callback, td_task *waiter, td_context *context,
                         td_bundle *arguments, td_lua_callback_done *done, void *self);
