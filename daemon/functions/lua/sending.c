/* Sends a Lua function to another worker as text: its own lines from the script's source, those of
 * the local functions that it uses, and the values of the other locals that it uses. */
#include <ctype.h>
#include <string.h>

#include "daemon/functions/lua/api.h"
#include "daemon/functions/lua/sandbox.h"

enum {
    MAX_VARIABLES = 190, /* Lua allows a function 200 */
    MAX_ATTEMPTS = 400,  /* to compile a piece of a line as one function */
    DESCRIPTOR_BYTES = 3 /* in a dump, of where an upvalue comes from */
};

#define ROOT "sent_"

typedef struct variable {
    const char *name;
    void *id;
    enum {
        VALUE,
        FUNCTION,
        ALIAS, /* of an earlier function, whose lines can be there only once */
        LIBRARY
    } kind;
    int line; /* where a function starts */
} variable;

typedef struct serializer {
    lua_State *L;
    const char *source;
    int held; /* a table with each variable's value, or the text that stands for it */
    int count;
    variable variables[MAX_VARIABLES];
} serializer;

/* ---- Which variables go along */

/* The name of the variable that has the function on top, or NULL. */
static const char *find_function(const serializer *p)
{
    for (int i = 0; i < p->count; i++) {
        lua_rawgeti(p->L, p->held, i);
        bool same = lua_rawequal(p->L, -1, -2);
        lua_pop(p->L, 1);
        if (same)
            return p->variables[i].name;
    }
    return NULL;
}

/* Takes the value on top. */
static void add_variable(serializer *p, const char *name, void *id)
{
    lua_State *L = p->L;
    for (const variable *v = p->variables; v < p->variables + p->count; v++) {
        if (strcmp(v->name, name) != 0)
            continue;
        if (v->id != id)
            td_lua_fail(L, TD_INVALID, "the function to send uses two variables named '%s'", name);
        lua_pop(L, 1);
        return;
    }
    if (p->count == MAX_VARIABLES)
        td_lua_fail(L, TD_LIMIT, "the function to send uses over %d variables", MAX_VARIABLES);
    variable *added = &p->variables[p->count];
    *added = (variable){name, id, lua_isfunction(L, -1) ? FUNCTION : VALUE};
    const char *earlier = lua_isfunction(L, -1) ? find_function(p) : NULL;
    if (earlier) {
        *added = (variable){name, id, ALIAS, INT_MAX};
        lua_pop(L, 1);
        lua_pushstring(L, earlier);
    } else if ((lua_iscfunction(L, -1) || lua_istable(L, -1)) && td_lua_push_library_name(L, -1)) {
        added->kind = LIBRARY;
        lua_remove(L, -2);
    } else if (lua_iscfunction(L, -1)) {
        td_lua_fail(L, TD_INVALID, "cannot send '%s': make it inside the function that is sent",
                    p->count ? name : "the function");
    }
    lua_rawseti(L, p->held, p->count++);
}

static void collect_variables(serializer *p)
{
    lua_State *L = p->L;
    for (int i = 0; i < p->count; i++) {
        if (p->variables[i].kind != FUNCTION)
            continue;
        lua_rawgeti(L, p->held, i);
        const char *name = NULL;
        for (int k = 1; (name = lua_getupvalue(L, -1, k)); k++) {
            if (strcmp(name, "_ENV") == 0)
                lua_pop(L, 1);
            else
                add_variable(p, name, lua_upvalueid(L, -2, k));
        }
        lua_pop(L, 1);
    }
}

/* Pushes their declaration, and returns how many take their values from the arguments. */
static int push_declaration(const serializer *p)
{
    luaL_Buffer text;
    luaL_buffinit(p->L, &text);
    luaL_addstring(&text, "local ");
    int values = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (const variable *v = p->variables; v < p->variables + p->count; v++) {
            if ((v->kind == VALUE) != (pass == 0))
                continue;
            values += pass == 0;
            luaL_addstring(&text, v->name);
            luaL_addchar(&text, ',');
        }
    }
    luaL_buffsub(&text, 1);
    luaL_addstring(&text, "=...;");
    luaL_pushresult(&text);
    return values;
}

/* ---- A function's text. Lua tells only its first and last line, so each "function ... end" on
 * those is compiled and compared with it. */

typedef struct dumped {
    char *bytes; /* NULL to only count */
    size_t size;
} dumped;

static int add_dumped(lua_State *L, const void *bytes, size_t size, void *self)
{
    dumped *d = self;
    if (d->bytes)
        memcpy(d->bytes + d->size, bytes, size);
    d->size += size;
    return 0;
}

/* Replaces the function on top with its compiled form. */
static void dump(lua_State *L)
{
    dumped counted = {0};
    lua_dump(L, add_dumped, &counted, true);
    dumped written = {lua_newuserdatauv(L, counted.size, 0)};
    lua_insert(L, -2);
    lua_dump(L, add_dumped, &written, true);
    lua_pushlstring(L, written.bytes, written.size);
    lua_replace(L, -3);
    lua_pop(L, 1);
}

/* Whether the text on top, from a function's parameters to its end, compiles to the `original`
 * dump, but for where its upvalues come from. */
static bool compiles_to(lua_State *L, int declaration, int original, const lua_Debug *info)
{
    luaL_Buffer text;
    const char *candidate = lua_tostring(L, -1);
    luaL_buffinit(L, &text);
    luaL_addstring(&text, lua_tostring(L, declaration));
    for (int line = 1; line < info->linedefined; line++)
        luaL_addchar(&text, '\n');
    luaL_addstring(&text, "return function");
    luaL_addstring(&text, candidate);
    luaL_pushresult(&text);
    int top = lua_gettop(L);
    /* With nothing to call, the text can do no more than make a function. */
    bool same = luaL_loadbufferx(L, lua_tostring(L, top), lua_rawlen(L, top), "=", "t") == LUA_OK;
    if (same) {
        lua_pushnil(L);
        lua_setupvalue(L, -2, 1);
        same = lua_pcall(L, 0, LUA_MULTRET, 0) == LUA_OK && lua_gettop(L) == top + 1 &&
               lua_isfunction(L, -1);
    }
    if (same) {
        dump(L);
        const char *a = lua_tostring(L, original), *b = lua_tostring(L, -1);
        size_t size = lua_rawlen(L, original), differences = 0;
        same = lua_rawlen(L, -1) == size;
        for (size_t i = 0; same && i < size; i++)
            differences += a[i] != b[i];
        same &= differences <= (size_t)info->nups * DESCRIPTOR_BYTES;
    }
    lua_settop(L, top - 1);
    return same;
}

static const char *find_line(const char *source, int line)
{
    for (; line > 1 && *source; source++)
        line -= *source == '\n';
    return source;
}

static bool is_in_name(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

/* What follows the word's next occurrence on the line, or NULL. */
static const char *after_word(const char *source, const char *from, const char *word)
{
    size_t length = strlen(word);
    for (; *from && *from != '\n'; from++) {
        if (strncmp(from, word, length) == 0 && !is_in_name(from[length]) &&
            (from == source || !(isalpha((unsigned char)from[-1]) || from[-1] == '_')))
            return from + length;
    }
    return NULL;
}

/* Pushes the text, or nil. */
static void search_text(const serializer *p, int declaration, int original, const lua_Debug *info)
{
    lua_State *L = p->L;
    const char *start = find_line(p->source, info->linedefined);
    const char *last_line = find_line(p->source, info->lastlinedefined);
    int attempts = 0;
    lua_pushnil(L);
    while ((start = after_word(p->source, start, "function"))) {
        const char *open = start;
        while (is_in_name(*open) || *open == ' ' || *open == '\t' || *open == '.')
            open++;
        const char *end = TD_MAX(open, last_line);
        while (*open == '(' && (end = after_word(p->source, end, "end"))) {
            lua_pushlstring(L, open, (size_t)(end - open));
            bool fits = compiles_to(L, declaration, original, info);
            if (++attempts > MAX_ATTEMPTS ||
                (fits && !lua_isnil(L, -2) && !lua_rawequal(L, -1, -2)))
                td_lua_fail(L, TD_INVALID,
                            "line %d has several functions; give the one to send a line of its own",
                            info->linedefined);
            lua_remove(L, fits ? -2 : -1);
            if (fits)
                break;
        }
    }
}

/* Replaces a function among the held values with its text. */
static void find_text(serializer *p, int place, int declaration)
{
    lua_State *L = p->L;
    int top = lua_gettop(L), original = top + 1, known = top + 2, key = top + 3;
    lua_Debug info;
    lua_rawgeti(L, p->held, place);
    lua_pushvalue(L, -1);
    lua_getinfo(L, ">Su", &info);
    p->variables[place].line = info.linedefined;
    dump(L);
    luaL_getsubtable(L, LUA_REGISTRYINDEX, TD_LUA_TEXTS);
    lua_pushvalue(L, declaration);
    lua_pushvalue(L, original);
    lua_concat(L, 2);
    lua_pushvalue(L, key);
    if (lua_rawget(L, known) == LUA_TNIL) {
        search_text(p, declaration, original, &info);
        if (lua_isnil(L, -1))
            td_lua_fail(L, TD_INVALID,
                        "cannot send the function of line %d: it must not be a method, use a "
                        "<const> from outside, or use a global that has a sent local's name",
                        info.linedefined);
        lua_pushvalue(L, key);
        lua_pushvalue(L, -2);
        lua_rawset(L, known);
    }
    lua_rawseti(L, p->held, place);
    lua_settop(L, top);
}

/* ---- The script */

/* The variable that is still to be written and comes first in the source, or NULL. */
static variable *next_to_write(serializer *p)
{
    variable *first = NULL;
    for (variable *v = p->variables; v < p->variables + p->count; v++) {
        if (v->kind != VALUE && v->name && (!first || v->line < first->line))
            first = v;
    }
    return first;
}

/* Functions keep their line numbers where they can, for tracebacks. */
static void push_script(serializer *p, int declaration, int values)
{
    lua_State *L = p->L;
    luaL_Buffer text;
    luaL_buffinit(L, &text);
    luaL_addstring(&text, lua_tostring(L, declaration));
    int line = 1;
    for (variable *v = NULL; (v = next_to_write(p)); v->name = NULL) {
        for (; v->kind == FUNCTION && line < v->line; line++)
            luaL_addchar(&text, '\n');
        luaL_addstring(&text, v->name);
        luaL_addstring(&text, v->kind == FUNCTION ? "=function"
                              : v->kind == ALIAS  ? "="
                                                  : "=_ENV.");
        lua_rawgeti(L, p->held, v - p->variables);
        for (const char *c = lua_tostring(L, -1); *c; c++)
            line += *c == '\n';
        luaL_addvalue(&text);
        luaL_addchar(&text, ';');
    }
    lua_pushfstring(L, "return " ROOT "(_ENV.select(%d,...))", values + 1);
    luaL_addvalue(&text);
    luaL_pushresult(&text);
}

int td_lua_push_sendable(lua_State *L, int index)
{
    luaL_checkstack(L, MAX_VARIABLES + 20, NULL);
    serializer p = {L, td_lua_source(td_lua_state_of(L)->function)};
    lua_newtable(L);
    p.held = lua_gettop(L);
    lua_pushvalue(L, index);
    add_variable(&p, ROOT, NULL);
    collect_variables(&p);
    int values = push_declaration(&p), declaration = lua_gettop(L);
    for (int i = 0; i < p.count; i++) {
        if (p.variables[i].kind == FUNCTION)
            find_text(&p, i, declaration);
        else if (p.variables[i].kind == VALUE)
            lua_rawgeti(L, p.held, i);
    }
    push_script(&p, declaration, values);
    lua_remove(L, declaration);
    lua_remove(L, p.held);
    td_lua_check_slice(L);
    return values;
}
