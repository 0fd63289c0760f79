/* A tensor's operators, and its properties and methods that read no elements. */
#include "daemon/functions/lua/api.h"

static td_lua_tensor *self(lua_State *L)
{
    return td_lua_check_tensor(L, 1, "the object of a method (x:name, not x.name)");
}

/* ---- Properties and methods */

static const td_tensor *value(lua_State *L)
{
    return td_lua_tensor_value(self(L));
}

static int shape(lua_State *L)
{
    const td_tensor *tensor = value(L);
    lua_createtable(L, tensor->rank, 0);
    for (int i = 0; i < tensor->rank; i++) {
        lua_pushinteger(L, tensor->shape[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static int push_size(lua_State *L, lua_Integer dim)
{
    const td_tensor *tensor = value(L);
    if (dim < -tensor->rank || dim >= tensor->rank)
        td_lua_fail(L, TD_INVALID, "shape %s has no dimension %lld", TD_SHAPE(tensor), dim);
    lua_pushinteger(L, tensor->shape[dim < 0 ? dim + tensor->rank : dim]);
    return 1;
}

static int size(lua_State *L)
{
    return lua_isnoneornil(L, 2) ? shape(L) : push_size(L, luaL_checkinteger(L, 2));
}

static int length(lua_State *L)
{
    return push_size(L, 0);
}

static int rank(lua_State *L)
{
    lua_pushinteger(L, value(L)->rank);
    return 1;
}

static int numel(lua_State *L)
{
    lua_pushinteger(L, value(L)->count);
    return 1;
}

static int dtype(lua_State *L)
{
    lua_pushstring(L, td_dtype_name(value(L)->dtype));
    return 1;
}

static int device(lua_State *L)
{
    lua_pushstring(L, td_device_text(value(L)->device).text);
    return 1;
}

static int transposed(lua_State *L)
{
    return td_lua_apply(L, "t");
}

static bool wants_gradient(lua_State *L, const td_lua_tensor *x)
{
    return x->leaf || td_lua_tensor_edge(L, x, td_lua_context(L)).node;
}

static int requires_grad(lua_State *L)
{
    lua_pushboolean(L, wants_gradient(L, self(L)));
    return 1;
}

static int set_requires_grad(lua_State *L)
{
    td_lua_tensor *x = self(L);
    if (!lua_isnone(L, 2) && !lua_toboolean(L, 2))
        td_lua_make_constant(&x->object);
    else if (!wants_gradient(L, x))
        td_lua_make_leaf(L, x);
    lua_settop(L, 1);
    return 1;
}

static int is_tensor(lua_State *L)
{
    lua_pushboolean(L, td_lua_object_test(L, 1, &td_lua_tensor_class) != NULL);
    return 1;
}

/* ---- Operators */

static int refuse_change(lua_State *L)
{
    td_lua_fail(L, TD_INVALID, "a tensor cannot be changed; make another with an op");
}

static int negate(lua_State *L)
{
    lua_settop(L, 1);
    return td_lua_apply(L, "neg");
}

static int invert(lua_State *L)
{
    lua_settop(L, 1);
    return td_lua_apply(L, "bitwise_not");
}

/* Lua makes a boolean of whatever a comparison gives, so these are for single numbers. */
static int compare_rest(lua_State *L, int status, lua_KContext how)
{
    /* The numbers pile up above the two operands. Reading one from a GPU waits. */
    for (int i = lua_gettop(L) - 1; i <= 2; i++) {
        bool is_tensor = td_lua_object_test(L, i, &td_lua_tensor_class);
        if (is_tensor)
            lua_pushcfunction(L, td_lua_tensor_item);
        lua_pushvalue(L, i);
        if (is_tensor)
            lua_callk(L, 1, 1, how, compare_rest);
    }
    lua_pushboolean(L, lua_compare(L, 3, 4, (int)how));
    return 1;
}

static int compare(lua_State *L, int how)
{
    lua_settop(L, 2);
    return compare_rest(L, LUA_OK, how);
}

static int less(lua_State *L)
{
    return compare(L, LUA_OPLT);
}

static int less_or_equal(lua_State *L)
{
    return compare(L, LUA_OPLE);
}

static int concatenate(lua_State *L)
{
    luaL_tolstring(L, 1, NULL);
    luaL_tolstring(L, 2, NULL);
    lua_concat(L, 2);
    return 1;
}

void td_lua_add_operators(lua_State *L)
{
    static const luaL_Reg metamethods[] = {
        {"__newindex", refuse_change},
        {"__unm", negate},
        {"__bnot", invert},
        {"__lt", less},
        {"__le", less_or_equal},
        {"__len", length},
        {"__concat", concatenate},
        {"__tostring", td_lua_tensor_text},
        {NULL, NULL},
    };
    static const char *const operators[][2] = {
        {"__add", "add"},           {"__sub", "sub"},          {"__mul", "mul"},
        {"__div", "div"},           {"__pow", "pow"},          {"__mod", "remainder"},
        {"__idiv", "floor_divide"}, {"__band", "bitwise_and"}, {"__bor", "bitwise_or"},
        {"__bxor", "bitwise_xor"},
    };
    for (size_t i = 0; i < TD_COUNT(operators); i++) {
        td_lua_push_op(L, operators[i][1]);
        lua_setfield(L, -2, operators[i][0]);
    }
    luaL_setfuncs(L, metamethods, 0);
}

const td_lua_module td_lua_module_tensors = {
    .functions = TD_LUA_FUNCTIONS({"is_tensor", is_tensor}),
    .tensor_methods = TD_LUA_FUNCTIONS({"size", size}, {"dim", rank}, {"numel", numel},
                                       {"requires_grad_", set_requires_grad}),
    .tensor_properties =
        TD_LUA_FUNCTIONS({"shape", shape}, {"ndim", rank}, {"dtype", dtype}, {"device", device},
                         {"T", transposed}, {"requires_grad", requires_grad}),
};
