/* Drops a script's references in batches, and forks those that it returns for its caller. */
#include <stdio.h>
#include <string.h>

#include "daemon/functions/lua/script.h"
#include "daemon/store/refs.h"

enum {
    BATCH = 1000,
    MAX_FORKS = 4096,
};

typedef struct td_lua_drops {
    td_peer_call call;
    char worker[TD_WORKER_SIZE];
    td_message *message;
    td_script *script;
    struct td_lua_drops *next;
} batch;

static Td__Handle *handle_for(td_message *message, const char *key)
{
    Td__Handle *handle = TD_MESSAGE_PART(message, Td__Handle, td__handle);
    handle->key = td_message_text(message, key);
    return handle;
}

static bool has_room(const batch *b, const char *worker, bool siblings)
{
    const Td__Drop *body = b->message->envelope->drop;
    return strcmp(b->worker, worker) == 0 && body->siblings == siblings && body->n_handles < BATCH;
}

void td_lua_drop(td_lua_state *state, const char *worker, const char *key, bool siblings)
{
    if (td_is_this_worker(state->store, worker)) {
        td_refs_drop(state->store, key, siblings);
        return;
    }
    batch *b = state->drops;
    while (b && !has_room(b, worker, siblings))
        b = b->next;
    if (!b) {
        b = TD_NEW(batch);
        snprintf(b->worker, sizeof b->worker, "%s", worker);
        b->message = td_message_new(state->rpc, TD__ENVELOPE__BODY_DROP);
        b->message->envelope->drop->handles = td_message_pointers(b->message, BATCH);
        b->message->envelope->drop->missing_ok = true;
        b->message->envelope->drop->siblings = siblings;
        b->next = state->drops;
        state->drops = b;
    }
    Td__Drop *body = b->message->envelope->drop;
    body->handles[body->n_handles++] = handle_for(b->message, key);
}

void td_lua_temp_keys_free(td_lua_temp_key *keys)
{
    while (keys) {
        TD_AUTO_FREE td_lua_temp_key *ended = keys;
        td_refs_drop(ended->store, ended->key, false);
        keys = ended->next;
    }
}

static void free_batch(batch *b)
{
    td_message_unref(b->message);
    td_peer_call_clear(&b->call);
    free(b);
}

static void on_dropped(td_peer_call *call, const td_error *failure)
{
    batch *b = TD_CONTAINER(call, batch, call);
    /* A worker that is lost has dropped them by itself. */
    if (failure && failure->status != TD_UNREACHABLE)
        td_peer_call_notify(b->worker, TD_TAKE(b->message));
    b->script->drops--;
    td_queue_wake(&b->script->dropped, NULL);
    free_batch(b);
}

void td_lua_send_drops(td_lua_state *state, td_script *script)
{
    while (state->drops) {
        batch *b = state->drops;
        state->drops = b->next;
        b->script = script;
        b->call = (td_peer_call){.done = on_dropped, .background = true};
        td_error ignored;
        if (!script) {
            td_peer_call_notify(b->worker, TD_TAKE(b->message));
        } else if (td_peer_call_start(&b->call, script->task, b->worker, td_message_ref(b->message),
                                      TD__ENVELOPE__BODY_DONE, &ignored) == TD_OK) {
            script->drops++;
            continue;
        }
        free_batch(b);
    }
}

/* ---- References in the results */

typedef struct td_lua_fork {
    td_peer_call call;
    char worker[TD_WORKER_SIZE];
    char id[TD_ID_SIZE];
    struct td_lua_fork *next;
} result_fork;

static td_status fork_result(td_script *script, td_value *value, td_error *err)
{
    td_lua_state *state = script->state;
    result_fork *f = TD_NEW(result_fork);
    f->next = script->forks;
    script->forks = f;
    td_id_next(&state->store->ids, f->id);
    const char *key = NULL;
    TD_TRY(td_reference_split(value->string, f->worker, &key, err));

    td_message *message = td_message_new(state->rpc, TD__ENVELOPE__BODY_FORK);
    td_message_set_context(message, script->context, true);
    Td__Fork *body = message->envelope->fork;
    body->handle = handle_for(message, key);
    body->keep = TD_MESSAGE_PART(message, Td__Keep, td__keep);
    body->keep->id = td_message_text(message, f->id);
    free(value->string);
    value->string = td_format("%s:%s", f->worker, f->id);
    return td_peer_call_start(&f->call, script->task, f->worker, message, TD__ENVELOPE__BODY_KEPT,
                              err);
}

static td_status fork_results(td_script *script, td_value *value, size_t *count, td_error *err)
{
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        TD_TRY(fork_results(script, &value->items[i], count, err));
    if (value->kind != TD_VALUE_REFERENCE || value->variable != TD_LUA_NEEDS_HOLDER)
        return TD_OK;
    value->variable = 0;
    if (++*count > MAX_FORKS)
        return td_fail(err, TD_LIMIT, "the results have over %d references", MAX_FORKS);
    return fork_result(script, value, err);
}

td_status td_lua_fork_results(td_script *script, td_error *err)
{
    size_t count = 0;
    return fork_results(script, &script->results.value, &count, err);
}

void td_lua_drop_forks(td_script *script)
{
    for (const result_fork *f = script->forks; f; f = f->next)
        td_lua_drop(script->state, f->worker, f->id, false);
}

void td_lua_forks_free(result_fork *f)
{
    while (f) {
        TD_AUTO_FREE result_fork *ended = f;
        td_peer_call_clear(&ended->call);
        f = ended->next;
    }
}
