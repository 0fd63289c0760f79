/* Tensors and references in scripts, and the conversion between Lua's values and the worker's. */
#pragma once

#include "daemon/functions/lua/script.h"

/* The last is of what ref:itself() gives, whose user value is the reference. */
extern const td_lua_class td_lua_tensor_class, td_lua_reference_class, td_lua_itself_class;

typedef struct td_lua_tensor {
    td_lua_object object;
    td_cell *leaf; /* a parameter has its value there, and the next two are empty */
    td_tensor *tensor;
    td_edge edge;
} td_lua_tensor;

static inline td_tensor *td_lua_tensor_value(const td_lua_tensor *x)
{
    return x->leaf ? td_cell_tensor(x->leaf) : x->tensor;
}

td_lua_tensor *td_lua_check_tensor(lua_State *L, int index, const char *what);

/* Its edge in `context`, which may be NULL. Borrowed. */
td_edge td_lua_tensor_edge(lua_State *L, const td_lua_tensor *x, td_context *context);

/* Turns it into a leaf, or into a tensor without edge or cell. */
void td_lua_make_leaf(lua_State *L, td_lua_tensor *x);
void td_lua_make_constant(td_lua_object *object);

/* There is one object for each "WORKER:KEY". An unnamed one that the script owns is dropped when it
 * is collected, or when the script ends. */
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

/* ---- Into Lua */

/* These take references of their own. */
td_lua_tensor *td_lua_push_tensor(lua_State *L, td_tensor *tensor, td_edge edge);
void td_lua_push_leaf(lua_State *L, td_cell *leaf);
int td_lua_push_items(lua_State *L, const td_bundle *list); /* returns their number */

/* Pushes a call's arguments, with its keywords as a last table. Returns their number. */
int td_lua_push_arguments(lua_State *L, const td_invocation *invocation);

/* Pushes a function's results, whose unnamed references become the script's. */
int td_lua_push_results(lua_State *L, const td_bundle *list, td_context *context);

/* Pushes the value of a local key and returns true, unless it is missing or not ready. */
bool td_lua_push_local(lua_State *L, const char *key);

/* The dtype that a tensor has in Lua: a literal gets PyTorch's. `invocation` may be NULL. */
td_dtype td_lua_dtype_of(const td_value *value, const td_invocation *invocation);

/* ---- Out of Lua */

typedef enum td_lua_reading {
    TD_LUA_VALUES,    /* references are refused */
    TD_LUA_ARGUMENTS, /* a trailing table with keys gives keywords; see td_lua_add_values() */
    TD_LUA_RESULTS,   /* references stand for themselves */
} td_lua_reading;

/* Appends the stack's values from `first` to `last` to a bundle that is a list, or empty. Tensors
 * get their edges in `context`, which may be NULL. */
void td_lua_read(lua_State *L, int first, int last, td_lua_reading reading, td_context *context,
                 td_bundle *list);

/* Whether it is a table with keys and no list. */
bool td_lua_has_keywords(lua_State *L, int index);

/* For a list, gives NULL. For a table with keys, pushes them in order, as a userdata that no script
 * may see. Any other table is an error. */
const char **td_lua_table_keys(lua_State *L, int index, size_t *count);

/* Pushes its item at that place, given those keys. */
void td_lua_push_item(lua_State *L, int index, const char **keys, size_t place);
