/* The end of a script's references: dropped in batches, or handed to its caller. */
#include <stdio.h>
#include <string.h>

#include "daemon/functions/lua/references.h"
#include "daemon/functions/lua/values.h"
#include "daemon/store/refs.h"

enum {
    BATCH = 1000,
    MAX_HANDED_OVER = 4096,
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

static void drop(td_lua_state *state, const char *worker, const char *key, bool siblings)
{
    td_rpc *here = state->lua->functions->rpc;
    if (td_is_this_worker(here->store, worker)) {
        td_refs_drop(here->store, key, siblings);
        return;
    }
    batch *b = state->drops;
    while (b && !has_room(b, worker, siblings))
        b = b->next;
    if (!b) {
        b = TD_NEW(batch);
        snprintf(b->worker, sizeof b->worker, "%s", worker);
        b->message = td_message_new(here, TD__ENVELOPE__BODY_DROP);
        b->message->envelope->drop->handles = td_message_pointers(b->message, BATCH);
        b->message->envelope->drop->missing_ok = true;
        b->message->envelope->drop->siblings = siblings;
        b->next = state->drops;
        state->drops = b;
    }
    Td__Drop *body = b->message->envelope->drop;
    body->handles[body->n_handles++] = handle_for(b->message, key);
}

void td_lua_drop(td_lua_state *state, const char *worker, const char *key)
{
    drop(state, worker, key, false);
}

void td_lua_drop_results(td_lua_state *state, const char *worker, const char *id)
{
    drop(state, worker, id, true);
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

/* ---- Handing over */

typedef struct td_lua_handover {
    td_peer_call call;
    char worker[TD_WORKER_SIZE];
    char id[TD_ID_SIZE];
    struct td_lua_handover *next;
} handover;

static td_status fork_result(td_script *script, td_value *value, td_error *err)
{
    td_rpc *here = script->state->lua->functions->rpc;
    handover *h = TD_NEW(handover);
    h->next = script->handover;
    script->handover = h;
    td_id_next(&here->store->ids, h->id);
    const char *key = NULL;
    TD_TRY(td_reference_split(value->string, h->worker, &key, err));

    td_message *message = td_message_new(here, TD__ENVELOPE__BODY_FORK);
    td_message_set_context(message, script->context, true);
    Td__Fork *body = message->envelope->fork;
    body->handle = handle_for(message, key);
    body->keep = TD_MESSAGE_PART(message, Td__Keep, td__keep);
    body->keep->id = td_message_text(message, h->id);
    free(value->string);
    value->string = td_format("%s:%s", h->worker, h->id);
    return td_peer_call_start(&h->call, script->task, h->worker, message, TD__ENVELOPE__BODY_KEPT,
                              err);
}

static td_status hand_over(td_script *script, td_value *value, size_t *count, td_error *err)
{
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        TD_TRY(hand_over(script, &value->items[i], count, err));
    if (value->kind != TD_VALUE_REFERENCE || value->variable != TD_LUA_NEEDS_HOLDER)
        return TD_OK;
    value->variable = 0;
    if (++*count > MAX_HANDED_OVER)
        return td_fail(err, TD_LIMIT, "the results have over %d references", MAX_HANDED_OVER);
    return fork_result(script, value, err);
}

td_status td_lua_hand_over(td_script *script, td_error *err)
{
    size_t count = 0;
    return hand_over(script, &script->results.value, &count, err);
}

void td_lua_take_back(td_script *script)
{
    for (const handover *h = script->handover; h; h = h->next)
        td_lua_drop(script->state, h->worker, h->id);
}

void td_lua_handover_free(handover *h)
{
    while (h) {
        TD_AUTO_FREE handover *ended = h;
        td_peer_call_clear(&ended->call);
        h = ended->next;
    }
}
