/* item, tolist and tostring, which give a tensor's elements as Lua numbers, lists and text. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "daemon/functions/lua/api.h"
#include "daemon/ops/peek.h"

enum {
    MAX_SHOWN = 1000, /* elements; of more, text has only the edges of each dimension */
    EDGE = 3,
};

static td_tensor *first_tensor(lua_State *L)
{
    return td_lua_tensor_value(td_lua_check_tensor(L, 1, "the object of a method"));
}

static int to_host(lua_State *L)
{
    lua_pushliteral(L, "cpu");
    return td_lua_apply(L, "to");
}

/* Goes on with the host's copy in place of the first argument, if there is one on top. */
static const td_tensor *take_copy(lua_State *L, lua_KContext copied)
{
    if (copied)
        lua_replace(L, 1);
    return first_tensor(L);
}

static int on_host(lua_State *L, lua_KFunction then)
{
    td_dtype dtype = first_tensor(L)->dtype;
    if (td_dtype_has_blocks(dtype))
        td_lua_fail(L, TD_UNSUPPORTED, "Lua cannot read the elements of the quantized dtype %s",
                    td_dtype_name(dtype));
    bool copies = !td_on_host(first_tensor(L));
    if (copies) {
        lua_pushcfunction(L, to_host);
        td_lua_push_tensor(L, first_tensor(L), (td_edge){0});
        lua_callk(L, 1, 1, true, then);
    }
    return then(L, LUA_OK, copies);
}

static void push_list(lua_State *L, const td_tensor *tensor, int dim, int64_t offset)
{
    if (dim < tensor->rank) {
        lua_createtable(L, (int)TD_MIN(tensor->shape[dim], INT_MAX), 0);
        for (int64_t i = 0; i < tensor->shape[dim]; i++) {
            push_list(L, tensor, dim + 1, offset + i * tensor->strides[dim]);
            lua_rawseti(L, -2, i + 1);
        }
        return;
    }
    td_value number = td_tensor_element(tensor, offset);
    if (number.kind == TD_VALUE_BOOL)
        lua_pushboolean(L, number.boolean);
    else if (number.kind == TD_VALUE_INT)
        lua_pushinteger(L, number.integer);
    else
        lua_pushnumber(L, number.real);
}

static int item_now(lua_State *L, int status, lua_KContext copied)
{
    const td_tensor *tensor = take_copy(L, copied);
    if (tensor->count != 1)
        td_lua_fail(L, TD_INVALID, "a tensor of shape %s is not one number", TD_SHAPE(tensor));
    push_list(L, tensor, tensor->rank, 0);
    return 1;
}

int td_lua_tensor_item(lua_State *L)
{
    return on_host(L, item_now);
}

static int tolist_now(lua_State *L, int status, lua_KContext copied)
{
    luaL_checkstack(L, TD_MAX_RANK + 4, NULL);
    push_list(L, take_copy(L, copied), 0, 0);
    td_lua_check_slice(L);
    return 1;
}

static int tolist(lua_State *L)
{
    return on_host(L, tolist_now);
}

/* With the fewest digits that give the same number. */
static void add_real(luaL_Buffer *out, double real, bool is_double)
{
    char text[40];
    for (int digits = is_double ? 15 : 6; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, isnan(real) ? fabs(real) : real);
        if (is_double ? strtod(text, NULL) == real : strtof(text, NULL) == (float)real)
            break;
    }
    luaL_addstring(out, text);
    if (!strpbrk(text, ".en"))
        luaL_addstring(out, ".0");
}

static void add_number(luaL_Buffer *out, const td_tensor *tensor, int64_t offset)
{
    td_value number = td_tensor_element(tensor, offset);
    if (number.kind == TD_VALUE_FLOAT) {
        add_real(out, number.real, tensor->dtype == TD_FLOAT64);
    } else if (number.kind == TD_VALUE_BOOL) {
        luaL_addstring(out, number.boolean ? "true" : "false");
    } else {
        lua_pushinteger(out->L, number.integer);
        luaL_addvalue(out);
    }
}

static void add_list(luaL_Buffer *out, const td_tensor *tensor, int dim, int64_t offset, int *room)
{
    if (dim == tensor->rank) {
        add_number(out, tensor, offset);
        --*room;
        return;
    }
    int64_t size = tensor->shape[dim];
    *room -= size == 0;
    luaL_addchar(out, '[');
    for (int64_t i = 0; i < size; i++) {
        luaL_addstring(out, i ? ", " : "");
        if (*room <= 0 || (i == EDGE && size > EDGE + EDGE && tensor->count > MAX_SHOWN)) {
            luaL_addstring(out, "...");
            i = *room <= 0 ? size : size - EDGE - 1;
        } else {
            add_list(out, tensor, dim + 1, offset + i * tensor->strides[dim], room);
        }
    }
    luaL_addchar(out, ']');
}

int td_lua_tensor_text(lua_State *L)
{
    const td_tensor *tensor = first_tensor(L);
    /* Lua does not let tostring wait, so it cannot fetch the elements. */
    if (!td_on_host(tensor) || td_dtype_has_blocks(tensor->dtype)) {
        lua_pushfstring(L, "%s %s on %s", td_dtype_name(tensor->dtype), TD_SHAPE(tensor),
                        td_device_text(tensor->device).text);
        return 1;
    }
    int room = MAX_SHOWN;
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    add_list(&out, tensor, 0, 0, &room);
    luaL_pushresult(&out);
    td_lua_check_slice(L);
    return 1;
}

const td_lua_module td_lua_module_elements = {
    .tensor_methods = TD_LUA_FUNCTIONS({"item", td_lua_tensor_item}, {"tolist", tolist}),
};
