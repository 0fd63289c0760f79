/* hold_state and local_state: one worker's part of a checkpoint or a restore. The hold is a request
 * that stays in flight, so it ends by itself if the leader dies or gives up. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"
#include "daemon/dist/context.h"
#include "daemon/server/commands.h"
#include "daemon/server/state/hold.h"

static void let_steps_go(td_worker *worker)
{
    worker->steps_held = false;
    td_queue_wake(&worker->steps_changed, NULL);
}

/* A tag's pending file stays: the other workers may have been told to commit it. */
static void free_if_unused(td_hold *hold)
{
    if (hold->holder || hold->actor)
        return;
    td_state *state = hold->state;
    unlink(state->store.draft);
    td_save_label_clear(&hold->label);
    td_value_clear(&hold->image);
    free(TD_TAKE(state->hold));
    td_queue_wake(&state->waiting, NULL);
}

/* ---- The hold */

static td_status await_steps(void *self, td_error *err)
{
    td_request *request = self;
    if (request->worker->steps_led) {
        td_queue_wait(&request->worker->steps_changed, &request->task, "a step");
        return td_request_then(request, await_steps);
    }
    td_request_acknowledge(request);
    td_task_sleep(&request->task);
    return TD_OK;
}

static td_status take_hold(void *self, td_error *err)
{
    td_request *request = self;
    td_state *state = request->worker->state;
    const Td__HoldState *body = request->letter->envelope->hold_state;
    TD_TRY(td_state_require(request->worker, err));
    if (*body->tag)
        TD_TRY(td_tag_check(body->tag, err));
    if (!td_key_is_id(body->round) || strlen(body->round) >= TD_ID_SIZE)
        return td_fail(err, TD_INVALID, "the round needs an id");
    if (state->hold || state->stop_saves) {
        td_queue_wait(&state->waiting, &request->task, "an earlier checkpoint or restore");
        return td_request_then(request, take_hold);
    }
    td_hold *hold = state->hold = TD_NEW(td_hold);
    hold->state = state;
    hold->holder = request;
    snprintf(hold->round, sizeof hold->round, "%s", body->round);
    snprintf(hold->tag, sizeof hold->tag, "%s", body->tag);
    request->worker->steps_held = true;
    return await_steps(request, err);
}

static void end_hold(void *self, td_error *failure)
{
    td_request *request = self;
    td_hold *hold = request->worker->state ? request->worker->state->hold : NULL;
    if (!hold || hold->holder != request)
        return;
    hold->holder = NULL;
    atomic_store(&hold->abandoned, true);
    let_steps_go(request->worker);
    free_if_unused(hold);
}

const td_command td_command_hold_state = {
    .name = "state",
    .role = TD_ROLE_WORKER,
    .size = sizeof(td_request),
    .run = take_hold,
    .ended = end_hold,
};

/* ---- Actions under it */

typedef struct action_command {
    td_request request;
    const Td__LocalState *body;
    td_hold *hold;
    bool has_turn;
    td_omissions omissions;
} action_command;

static td_status on_disk(action_command *c, td_task_step work, td_task_step then)
{
    td_task_offload(&c->request.task, work, NULL, c->hold);
    return td_request_then(&c->request, then);
}

static td_status report_save(void *self, td_error *err)
{
    action_command *c = self;
    td_letter *reply = c->request.reply;
    Td__SaveList *list = reply->envelope->save_list;
    list->saves = td_letter_pointers(reply, 1);
    Td__Save *save = list->saves[list->n_saves++] = TD_LETTER_PART(reply, Td__Save, td__save);
    save->bytes = c->hold->label.bytes;
    TD_AUTO_FREE char *left_out = td_omissions_text(&c->omissions);
    save->left_out = td_letter_text(reply, left_out ? left_out : "");
    return TD_OK;
}

/* Steps can still come from a home that is not part of the round. */
static td_status save(void *self, td_error *err)
{
    action_command *c = self;
    td_worker *worker = c->request.worker;
    if (worker->stepping) {
        td_queue_wait(&worker->waiting_to_step, &c->request.task, "a step");
        return td_request_then(&c->request, save);
    }
    worker->stepping = c->has_turn = true;
    td_hold *hold = c->hold;
    hold->image = td_image_capture(worker, &c->omissions);
    hold->label = (td_save_label){.time = c->body->time, .workers = td_strdup(c->body->workers)};
    memcpy(hold->label.id, hold->round, TD_ID_SIZE);
    return on_disk(c, td_hold_save, report_save);
}

static td_status check_loaded(void *self, td_error *err)
{
    td_hold *hold = ((action_command *)self)->hold;
    if (td_image_check(hold->state->worker, hold->state->python, &hold->image, err) != TD_OK)
        return td_error_prefix(err, "tag '%s'", hold->tag);
    hold->readiness = TD_LOAD_READY;
    return TD_OK;
}

/* Whatever is under way has values from after the save, and could bring them back. */
static td_status roll_back(td_hold *hold, td_error *err)
{
    td_worker *worker = hold->state->worker;
    td_error reason;
    td_error_set(&reason, TD_FAILED, "the worker was restored to tag '%s'", hold->tag);
    td_scheduler_cancel_all(worker->scheduler, &reason);
    for (td_context *context = worker->contexts; context; context = context->hh.next)
        td_context_close(context, &reason);
    TD_TRY(td_image_install(worker, hold->state->python, &hold->image, err));
    td_value_clear(&hold->image);
    hold->state->figures.restores++;
    return TD_OK;
}

static td_status note_commit(void *self, td_error *err)
{
    const td_hold *hold = ((action_command *)self)->hold;
    td_state *state = hold->state;
    state->figures.saves += hold->readiness == TD_SAVE_READY;
    state->figures.time = hold->label.time;
    state->figures.bytes = hold->label.bytes;
    td_log_write(state->store.log, TD_LOG_INFO, "%s %s%s (%" PRIu64 " bytes)",
                 hold->readiness == TD_SAVE_READY ? "saved" : "restored",
                 *hold->tag ? "tag " : "a checkpoint", hold->tag, hold->label.bytes);
    return TD_OK;
}

static td_status commit(action_command *c, td_error *err)
{
    if (c->hold->readiness == TD_NOTHING_READY)
        return td_fail(err, TD_INVALID, "there is nothing to commit");
    if (c->hold->readiness == TD_LOAD_READY)
        TD_TRY(roll_back(c->hold, err));
    return on_disk(c, td_hold_commit, note_commit);
}

static td_status act(void *self, td_error *err)
{
    action_command *c = self;
    const Td__LocalState *body = c->body = c->request.letter->envelope->local_state;
    TD_TRY(td_state_require(c->request.worker, err));
    td_hold *hold = c->request.worker->state->hold;
    if (!hold || !hold->holder || hold->actor || strcmp(hold->round, body->round) != 0)
        return td_fail(err, TD_UNREACHABLE, "the worker restarted, or was cut off, meanwhile");
    if (!td_text_is_utf8(body->workers, strlen(body->workers)))
        return td_fail(err, TD_INVALID, "the names of workers must be UTF-8");
    c->hold = hold;
    hold->actor = &c->request;
    hold->whole = body->whole;
    td_request_reply(&c->request, TD__ENVELOPE__BODY_SAVE_LIST);
    bool is_fresh = !hold->label.workers && hold->image.kind == TD_VALUE_NONE;
    if (body->action == TD__LOCAL_STATE__ACTION__SAVE && is_fresh)
        return save(c, err);
    if (body->action == TD__LOCAL_STATE__ACTION__LOAD && is_fresh && *hold->tag)
        return on_disk(c, td_hold_load, check_loaded);

    /* The rest run to their end, and need no more of the hold than that no other begins. */
    c->request.task.committed = hold->holder->task.committed = true;
    td_task_wake(&hold->holder->task);
    if (body->action == TD__LOCAL_STATE__ACTION__COMMIT)
        return commit(c, err);
    if (body->action == TD__LOCAL_STATE__ACTION__ABORT)
        return on_disk(c, td_hold_abort, NULL);
    if (body->action == TD__LOCAL_STATE__ACTION__REMOVE && *hold->tag)
        return on_disk(c, td_hold_remove, NULL);
    return td_fail(err, TD_INVALID, "action %d is unknown, or out of turn", (int)body->action);
}

static void end_action(void *self, td_error *failure)
{
    const action_command *c = self;
    if (!failure || !c->hold)
        return;
    td_state *state = c->hold->state;
    state->figures.failed_saves += c->has_turn;
    td_log_write(state->store.log, TD_LOG_ERROR, "%s", failure->message);
}

static void clear_action(void *self)
{
    action_command *c = self;
    if (c->has_turn) {
        td_value_clear(&c->hold->image);
        c->request.worker->stepping = false;
        td_queue_wake(&c->request.worker->waiting_to_step, NULL);
    }
    if (c->hold) {
        c->hold->actor = NULL;
        free_if_unused(c->hold);
    }
}

const td_command td_command_local_state = {
    .name = "state",
    .role = TD_ROLE_WORKER,
    .always_served = true,
    .size = sizeof(action_command),
    .run = act,
    .ended = end_action,
    .clear = clear_action,
};
