/* td.custom_function: a forward function that is recorded as one node, with its own backward. */
#include "daemon/autograd/record.h"
#include "daemon/backward/backward.h"
#include "daemon/functions/lua/api.h"
#include "daemon/store/context.h"

/* The upvalues of a custom function. */
#define NAME lua_upvalueindex(1)
#define FORWARD lua_upvalueindex(2)
#define BACKWARD lua_upvalueindex(3)

/* A node's data. Its next edges are those of the arguments at `places`. */
typedef struct custom {
    td_lua_callback *backward;
    size_t argument_count;
    int places[];
} custom;

/* ---- The backward pass */

static td_status take_gradients(void *self, const td_bundle *results, td_error *err)
{
    if (!results)
        return TD_OK;
    td_visit *visit = self;
    const td_node *node = visit->node;
    const custom *c = node->data;
    const td_value *list = &results->value;
    size_t least = (size_t)c->places[node->next_count - 1] + 1;
    if (list->count < least || list->count > c->argument_count)
        return td_fail(err, TD_INVALID, "%s: backward gave %zu gradients for %zu arguments",
                       node->name, list->count, c->argument_count);
    for (uint32_t i = 0; i < node->next_count; i++) {
        const td_value *gradient = &list->items[c->places[i]];
        if (gradient->kind == TD_VALUE_NONE)
            continue;
        if (gradient->kind != TD_VALUE_TENSOR)
            td_error_set(err, TD_INVALID, "the gradient must be a tensor or nil");
        if (gradient->kind != TD_VALUE_TENSOR ||
            td_tensor_type_check(td_edge_type(node->next[i]), gradient->tensor, err) != TD_OK)
            return td_error_prefix(err, "%s: argument %d", node->name, c->places[i] + 1);
        visit->results[i] = td_tensor_ref(gradient->tensor);
    }
    td_backward_resume(visit);
    return TD_OK;
}

/* As in PyTorch, a result that got no gradient gets zeros. */
static td_status start(td_visit *visit, td_error *err)
{
    const td_node *node = visit->node;
    td_context *context = ((td_backward *)visit->driver)->context;
    if (td_backward_skip_unreached(visit))
        return TD_OK;
    TD_AUTO_BUNDLE td_bundle gradients = {.value = {.kind = TD_VALUE_LIST}};
    gradients.value.items = TD_NEW_ARRAY(td_value, node->input_count);
    for (uint32_t i = 0; i < node->input_count; i++) {
        td_tensor *gradient = td_tensor_ref(visit->gradients[i]);
        if (!gradient)
            TD_TRY(td_tensor_type_zeros(context->store->runtime, &node->inputs[i], &gradient, err));
        gradients.value.items[gradients.value.count++] =
            (td_value){TD_VALUE_TENSOR, .tensor = gradient};
    }
    td_lua_callback_run(((custom *)node->data)->backward, td_backward_task(visit), context,
                        &gradients, take_gradients, visit);
    return TD_OK;
}

static void free_custom(td_node *node)
{
    custom *c = node->data;
    td_lua_callback_free(c->backward);
    free(c);
}

static const td_node_kind kind = {.start = start, .free = free_custom};

/* Its upvalues are the user's backward and the table that forward got. */
static int call_backward(lua_State *L)
{
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_rotate(L, 1, 2);
    lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, td_lua_return_stack);
    return lua_gettop(L);
}

/* ---- The forward pass. The stack has the `count` arguments, the table for forward and backward,
 * the no_grad variable, and then the results. */

static td_edge argument_edge(lua_State *L, int index)
{
    const td_lua_tensor *x = td_lua_object_test(L, index, &td_lua_tensor_class);
    return x ? td_lua_tensor_edge(L, x, td_lua_recording(L)) : (td_edge){0};
}

static int record(lua_State *L, int code, lua_KContext arguments)
{
    int count = (int)arguments, first = count + 3, last = lua_gettop(L);
    luaL_checkstack(L, 6, NULL);
    lua_getfield(L, count + 2, "close");
    lua_pushvalue(L, count + 2);
    lua_call(L, 1, 0);

    td_edge *edges = lua_newuserdatauv(L, (size_t)count * (sizeof(td_edge) + sizeof(int)), 0);
    int *places = (int *)(edges + count);
    td_node_options options = {&td_lua_store(L)->graph, &kind, lua_tostring(L, NAME),
                               td_context_scope(td_lua_recording(L)), .next = edges};
    for (int i = 0; i < count; i++) {
        edges[options.next_count] = argument_edge(L, i + 1);
        if (edges[options.next_count].node)
            places[options.next_count++] = i;
    }
    if (!options.next_count) {
        lua_settop(L, last);
        return last - first + 1;
    }
    td_bundle *results = td_lua_scratch(L);
    td_lua_read(L, first, last, TD_LUA_VALUES, NULL, results);
    lua_pushvalue(L, BACKWARD);
    lua_pushvalue(L, count + 1);
    lua_pushcclosure(L, call_backward, 2);
    td_lua_callback *backward = td_lua_callback_new(L, -1);
    td_node *node = NULL;
    td_error err;
    if (td_record_function(options, results, &node, &err) != TD_OK) {
        td_lua_callback_free(backward);
        td_lua_raise(L, &err);
    }
    custom *c = node->data = td_allocate(1, sizeof(custom) + options.next_count * sizeof(int));
    *c = (custom){backward, (size_t)count};
    memcpy(c->places, places, options.next_count * sizeof(int));
    td_node_unref(node);
    int result_count = td_lua_push_items(L, results);
    td_lua_scratch(L);
    return result_count;
}

static int call_forward(lua_State *L)
{
    int count = lua_gettop(L);
    luaL_checkstack(L, count + 8, "too many arguments");
    lua_newtable(L);
    lua_createtable(L, count, 0);
    for (int i = 1; i <= count; i++) {
        lua_pushboolean(L, argument_edge(L, i).node != NULL);
        lua_rawseti(L, -2, i);
    }
    lua_setfield(L, -2, "needs_input_grad");
    td_lua_push_no_grad(L);
    lua_toclose(L, -1);
    lua_pushvalue(L, FORWARD);
    lua_pushvalue(L, count + 1);
    for (int i = 1; i <= count; i++) {
        /* A constant, so that what forward saves is not changed by a later step. */
        const td_lua_tensor *x = td_lua_object_test(L, i, &td_lua_tensor_class);
        if (x)
            td_lua_push_tensor(L, td_lua_tensor_value(x), (td_edge){0});
        else
            lua_pushvalue(L, i);
    }
    lua_callk(L, count + 1, LUA_MULTRET, count, record);
    return record(L, LUA_OK, count);
}

static void push_function_option(lua_State *L, const char *key)
{
    if (!td_lua_push_option(L, 1, key) || !lua_isfunction(L, -1))
        td_lua_fail(L, TD_INVALID, "custom_function needs a table with a function as '%s'", key);
}

/* td.custom_function{name=, forward=, backward=} */
static int custom_function(lua_State *L)
{
    td_lua_check_options(L, 1, (const char *const[]){"name", "forward", "backward", NULL});
    const char *name = td_lua_text_option(L, 1, "name");
    name = lua_pushstring(L, name ? name : "custom_function");
    TD_LUA_TRY(L, td_name_check(name, &err));
    push_function_option(L, "forward");
    push_function_option(L, "backward");
    lua_pushcclosure(L, call_forward, 3);
    return 1;
}

const td_lua_module td_lua_module_custom = {
    .functions = TD_LUA_FUNCTIONS({"custom_function", custom_function}),
};
