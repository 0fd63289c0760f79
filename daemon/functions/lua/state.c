#include "daemon/functions/lua/state.h"

#include <inttypes.h>

#include "daemon/functions/lua/script.h"

enum {
    MAX_IDLE = 16,
    MAX_REUSED_BYTES = 256 << 10,
    SLOW_TO_CLOSE_BYTES = 4 << 20,
    /* A collection takes time in proportion to the heap, so a larger heap waits for more bytes. */
    MIN_EXTERNAL_BYTES = 1 << 20,
    EXTERNAL_BYTES_PER_BYTE = 16,
    MIN_GARBAGE_BYTES = 512 << 10,
    MAX_UNCHECKED_BYTES = 64 << 10,
};

static bool may_grow(td_lua_state *state, size_t bytes)
{
    uint64_t most = state->lua->limits.memory;
    if (bytes > most - TD_MIN(state->used, most)) {
        state->over_budget = false;
        return false;
    }
    state->unchecked += bytes;
    if (state->unchecked < MAX_UNCHECKED_BYTES)
        return true;
    td_error ignored;
    if (td_budget_admit(state->budget, TD_TO_CONTINUE, bytes, &ignored) != TD_OK) {
        state->over_budget = true;
        td_budget_note_release(state->budget); /* Lua now collects garbage, and asks again */
        return false;
    }
    state->unchecked = 0;
    return true;
}

static void *allocate(void *self, void *block, size_t old_size, size_t size)
{
    td_lua_state *state = self;
    size_t had = block ? old_size : 0;
    if (size == 0) {
        free(block);
        state->used -= had;
        return NULL;
    }
    /* Only a script can catch a refusal. What is allocated outside one is small. */
    if (state->running && size > had && !may_grow(state, size - had))
        return NULL;
    block = realloc(block, size);
    if (!block) {
        state->over_budget = true;
        return NULL;
    }
    state->used += size - had;
    if (state->running && size > state->largest) {
        state->largest = size;
        td_script_adjust_hook(state->running);
    }
    return block;
}

static td_lua_state *state_new(td_lua *lua)
{
    td_lua_state *state = TD_NEW(td_lua_state);
    state->lua = lua;
    state->store = lua->functions->store;
    state->rpc = lua->functions->rpc;
    state->budget = td_runtime_budget(state->store->runtime);
    state->L = lua_newstate(allocate, state);
    if (!state->L)
        abort();
    lua->bindings->open_globals(state->L);
    return state;
}

static void close_state(td_work_item *job)
{
    td_lua_state *state = TD_CONTAINER(job, td_lua_state, closing);
    lua_close(state->L);
    td_lua_objects_free(state);
    td_budget_note_release(state->budget);
    free(state);
}

td_status td_lua_admit(const td_lua *lua, td_error *err)
{
    if (lua->busy >= lua->limits.scripts)
        return td_fail(err, TD_LIMIT, "the worker has %" PRIu64 " scripts (max-scripts)",
                       lua->limits.scripts);
    return TD_OK;
}

td_status td_lua_state_take(td_lua *lua, td_function *function, td_lua_state **state, td_error *err)
{
    TD_TRY(td_lua_admit(lua, err));
    td_lua_state *taken = lua->idle;
    if (taken) {
        lua->idle = taken->next;
        lua->idle_count--;
    } else {
        taken = state_new(lua);
    }
    lua->busy++;
    taken->over_budget = false;
    taken->function = td_function_ref(function);
    *state = td_lua_state_ref(taken);
    return TD_OK;
}

td_lua_state *td_lua_state_ref(td_lua_state *state)
{
    state->references++;
    return state;
}

static void forget(lua_State *L, const char *name)
{
    lua_pushnil(L);
    lua_setfield(L, LUA_REGISTRYINDEX, name);
}

void td_lua_state_unref(td_lua_state *state)
{
    if (!state || --state->references)
        return;
    td_lua *lua = state->lua;
    lua->busy--;
    td_lua_objects_release(state);
    td_function_unref(TD_TAKE(state->function));
    if (state->used > SLOW_TO_CLOSE_BYTES) {
        /* With its objects released, it touches nothing of the worker's. */
        state->closing.run = close_state;
        td_runtime_submit(state->store->runtime, &state->closing);
    } else if (state->tainted || state->used > MAX_REUSED_BYTES || lua->idle_count == MAX_IDLE) {
        close_state(&state->closing);
    } else {
        forget(state->L, TD_LUA_REFERENCES);
        forget(state->L, TD_LUA_TEXTS);
        state->largest = state->external_bytes = state->live_bytes = 0;
        state->next = lua->idle;
        lua->idle = state;
        lua->idle_count++;
    }
}

/* An object with a finalizer outlives one collection, and Lua paces the next as if it were alive.
 * Left to that, a loop that drops a tensor in each round would grow until it hit the limit. */
static bool has_much_garbage(const td_lua_state *state)
{
    uint64_t most = state->lua->limits.memory, room = most - TD_MIN(state->live_bytes, most);
    return state->used >
           state->live_bytes + TD_MIN(state->live_bytes + MIN_GARBAGE_BYTES, room / 2);
}

td_status td_lua_state_admit(td_lua_state *state, td_error *err)
{
    if (td_budget_admit(state->budget, TD_TO_CONTINUE, 0, err) == TD_OK)
        return TD_OK;
    lua_gc(state->L, LUA_GCCOLLECT);
    td_budget_note_release(state->budget);
    return td_budget_admit(state->budget, TD_TO_CONTINUE, 0, err);
}

void td_lua_maybe_collect(lua_State *L)
{
    td_lua_state *state = td_lua_state_of(L);
    if (has_much_garbage(state)) {
        lua_gc(L, LUA_GCCOLLECT);
        lua_gc(L, LUA_GCCOLLECT);
        state->live_bytes = state->used;
        state->external_bytes = 0;
    }
    if (state->external_bytes <
        MIN_EXTERNAL_BYTES + (uint64_t)state->used * EXTERNAL_BYTES_PER_BYTE)
        return;
    state->external_bytes = 0;
    lua_gc(L, LUA_GCCOLLECT);
}

void td_lua_free(td_lua *lua)
{
    while (lua && lua->idle) {
        td_lua_state *state = lua->idle;
        lua->idle = state->next;
        close_state(&state->closing);
    }
    free(lua);
}
