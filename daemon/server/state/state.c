#include "daemon/server/state/state.h"

#include <errno.h>
#include <event2/event.h>
#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "common/saving.h"

/* Jansson would otherwise leave out of a manifest what it has no memory for. */
static void *allocate_json(size_t size)
{
    return td_allocate(size, 1);
}

static td_status explain_refusal(td_error *err)
{
    td_error_set(err, err->status,
                 "%s; the file is kept as it is: move it away to start without it", err->message);
    return err->status;
}

static td_status restore_latest(td_state *state, td_error *err)
{
    td_worker *worker = state->worker;
    const char *path = state->store.latest;
    TD_CLEANUP(td_save_label_clear) td_save_label label = {0};
    TD_CLEANUP(td_value_clear) td_value image = {0};
    td_status status = td_save_read(worker->runtime, path, &label, &image, NULL, err);
    if (status == TD_NOT_FOUND && label.bytes == 0)
        return TD_OK;
    if (status != TD_OK)
        return explain_refusal(err);
    if (td_image_check(worker, state->python, &image, err) != TD_OK ||
        td_image_install(worker, state->python, &image, err) != TD_OK) {
        td_error_prefix(err, "%s", path);
        return explain_refusal(err);
    }
    state->figures = (td_state_figures){.time = label.time, .bytes = label.bytes};
    td_log_write(state->store.log, TD_LOG_INFO, "restored %s (%" PRIu64 " bytes)", path,
                 label.bytes);
    return TD_OK;
}

td_status td_state_start(td_worker *worker, td_python *python, const char *directory,
                         const td_log *log, td_error *err)
{
    json_set_alloc_funcs(allocate_json, free);
    json_object_seed(0);
    /* A limit on the size of files fails the save, and not the worker. */
    signal(SIGXFSZ, SIG_IGN);
    td_state *state = TD_NEW(td_state);
    *state = (td_state){worker, python};
    if (td_store_open(&state->store, directory, worker->name, log, err) != TD_OK ||
        restore_latest(state, err) != TD_OK) {
        td_state_free(state);
        return err->status;
    }
    worker->state = state;
    return TD_OK;
}

typedef struct last_save {
    const td_state *state;
    td_value image;
    td_save_label label;
    td_status status;
    td_error *err;
} last_save;

static void *write_last_save(void *self)
{
    last_save *s = self;
    const td_store *store = &s->state->store;
    pthread_setname_np(pthread_self(), TD_SAVING_THREAD);
    unlink(store->draft);
    s->status =
        td_save_write(s->state->worker->runtime, store->draft, &s->label, &s->image, NULL, s->err);
    if (s->status == TD_OK)
        s->status = td_store_replace(store, store->draft, store->latest, s->err);
    return NULL;
}

/* Kernels may hold every executor, so it has a thread of its own. The loop goes on turning for the
 * heartbeats of whoever waits for the stop. */
static void write_beside_loop(last_save *s)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, write_last_save, s) != 0) {
        write_last_save(s);
        return;
    }
    while (pthread_tryjoin_np(thread, NULL) == EBUSY) {
        event_base_loop(s->state->worker->base, EVLOOP_NONBLOCK);
        usleep(2000);
    }
}

td_status td_state_save_at_stop(td_worker *worker, td_error *err)
{
    const td_state *state = worker->state;
    if (!state)
        return TD_OK;
    while (worker->stepping || state->hold)
        event_base_loop(worker->base, EVLOOP_ONCE);
    td_omissions omissions = {0};
    last_save s = {state, td_image_capture(worker, &omissions), .err = err};
    s.label = (td_save_label){.time = time(NULL), .workers = td_strdup(worker->name)};
    td_id_next(&worker->ids, s.label.id);
    write_beside_loop(&s);
    TD_AUTO_FREE char *left_out = td_omissions_text(&omissions);
    if (left_out)
        td_log_write(state->store.log, TD_LOG_WARNING, "not saved: %s", left_out);
    if (s.status == TD_OK)
        td_log_write(state->store.log, TD_LOG_INFO, "saved %s (%" PRIu64 " bytes)",
                     state->store.latest, s.label.bytes);
    td_value_clear(&s.image);
    td_save_label_clear(&s.label);
    return s.status == TD_OK ? TD_OK : td_error_prefix(err, TD_NOT_SAVED);
}

void td_state_free(td_state *state)
{
    if (!state)
        return;
    td_store_close(&state->store);
    free(state);
}

td_status td_state_require(const td_worker *worker, td_error *err)
{
    if (!worker->state)
        return td_fail(err, TD_UNSUPPORTED,
                       "the worker has no state directory; start it with --state-dir DIR");
    return TD_OK;
}
