/* list_tags, on the worker that leads, and list_saves, on each that it asks. */
#include <string.h>
#include <time.h>

#include "common/date.h"
#include "daemon/server/handlers.h"
#include "daemon/server/state/state.h"
#include "daemon/server/state/verdict.h"
#include "daemon/store/tree.h"

/* ---- On the leader */

static int compare_saves(const void *left, const void *right)
{
    const Td__Save *a = *(const Td__Save *const *)left, *b = *(const Td__Save *const *)right;
    return a->time != b->time ? (a->time > b->time ? 1 : -1) : strcmp(a->tag, b->tag);
}

static uint64_t bytes_of(const td_round *round, const Td__Save *save)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < 2 * round->count; i++) {
        const Td__Save *file = td_verdict_file(&round->members[i / 2], save->tag, i % 2);
        bytes += file && strcmp(file->id, save->id) == 0 ? file->bytes : 0;
    }
    return bytes;
}

static td_value describe_tag(const td_round *round, const Td__Save *save)
{
    td_error problem;
    const Td__Save *whole = NULL;
    const td_participant *silent = td_round_first_failed(round);
    bool restorable = !silent && td_verdict_restorable(round, save->tag, &whole, &problem) == TD_OK;
    td_date date = td_date_of(save->time);
    td_value item = TD_EMPTY_MAP;
    td_tree_add(&item, "tag", td_tree_text(save->tag));
    td_tree_add(&item, "saved", td_tree_text(save->time && *date.text ? date.text : NULL));
    td_tree_add(&item, "bytes", td_tree_integer((int64_t)bytes_of(round, save)));
    td_value *workers = td_tree_add(&item, "workers", TD_EMPTY_LIST);
    TD_AUTO_FREE char *names = td_strdup(save->workers);
    for (char *rest = *names ? names : NULL; rest;)
        td_tree_add(workers, NULL, td_tree_text(strsep(&rest, ",")));
    td_tree_add(&item, "restorable", td_tree_boolean(restorable));
    const char *why = silent ? silent->failure->message : restorable ? NULL : problem.message;
    td_tree_add(&item, "problem", td_tree_text(why));
    return item;
}

static td_status report_tags(void *self, td_error *err)
{
    td_round *round = self;
    TD_AUTO_FREE const Td__Save **saves = NULL;
    size_t count = 0, capacity = 0;
    for (size_t i = 0; i < round->count; i++) {
        const Td__SaveList *list = td_participant_saves(&round->members[i]);
        for (size_t k = 0; k < list->n_saves; k++) {
            size_t known = 0;
            while (known < count && strcmp(saves[known]->tag, list->saves[k]->tag) != 0)
                known++;
            if (known < count)
                continue;
            const Td__Save *whole = td_verdict_whole(round, list->saves[k]->tag);
            TD_RESERVE(saves, capacity, count + 1);
            saves[count++] = whole ? whole : list->saves[k];
        }
    }
    if (count)
        qsort((void *)saves, count, sizeof(Td__Save *), compare_saves);
    else if (td_round_first_failed(round))
        return td_round_fail(round, td_round_first_failed(round), "");
    TD_CLEANUP(td_value_clear) td_value page = TD_EMPTY_MAP;
    td_value *items = td_tree_add(&page, "items", TD_EMPTY_LIST);
    for (size_t i = 0; i < count; i++)
        td_tree_add(items, NULL, describe_tag(round, saves[i]));
    return td_request_reply_value(&round->request, page, err);
}

static td_status list_tags(void *self, td_error *err)
{
    TD_TRY(td_round_begin(self, false, err));
    return td_round_list(self, report_tags);
}

const td_handler td_handler_list_tags = {
    .name = "tag ls",
    .role = TD_ROLE_VIEWER,
    .size = sizeof(td_round),
    .run = list_tags,
    .clear = td_round_clear,
};

/* ---- On each worker */

typedef struct found_file {
    const char *tag;
    bool pending;
    td_save_label label;
    td_status status;
    char *flaw;
} found_file;

typedef struct saves_request {
    td_request request;
    char **tags;
    size_t tag_count;
    found_file *files; /* two for each tag */
} saves_request;

static td_status read_labels(void *self, td_error *err)
{
    saves_request *c = self;
    const td_state_dir *dir = &td_worker_of(&c->request)->state->dir;
    if (!c->tags)
        TD_TRY(td_state_dir_tags(dir, &c->tags, &c->tag_count, err));
    c->files = TD_NEW_ARRAY(found_file, 2 * c->tag_count);
    for (size_t i = 0; i < 2 * c->tag_count; i++) {
        found_file *file = &c->files[i];
        *file = (found_file){c->tags[i / 2], i % 2};
        TD_AUTO_FREE char *path = td_state_dir_tag_path(dir, file->tag, file->pending);
        file->status = td_save_peek(path, &file->label, err);
        file->flaw = file->status == TD_OK ? NULL : td_strdup(err->message);
    }
    return TD_OK;
}

static td_status report_saves(void *self, td_error *err)
{
    saves_request *c = self;
    Td__SaveList *list = td_request_reply(&c->request, TD__ENVELOPE__BODY_SAVE_LIST);
    td_message *reply = c->request.reply;
    list->saves = td_message_pointers(reply, 2 * c->tag_count);
    for (const found_file *file = c->files; file < c->files + 2 * c->tag_count; file++) {
        if (file->status == TD_NOT_FOUND)
            continue;
        Td__Save *save = list->saves[list->n_saves++] = TD_MESSAGE_PART(reply, Td__Save, td__save);
        save->tag = td_message_text(reply, file->tag);
        save->pending = file->pending;
        save->bytes = file->label.bytes;
        if (file->flaw) {
            save->flaw = TD_MESSAGE_PART(reply, Td__Error, td__error);
            save->flaw->status = (Td__Status)file->status;
            save->flaw->message = td_message_text(reply, file->flaw);
        } else {
            save->id = td_message_text(reply, file->label.id);
            save->time = file->label.time;
            save->workers = td_message_text(reply, file->label.workers);
        }
    }
    return TD_OK;
}

static td_status list_saves(void *self, td_error *err)
{
    saves_request *c = self;
    const char *tag = c->request.message->envelope->list_saves->tag;
    TD_TRY(td_state_require(td_worker_of(&c->request), err));
    if (*tag) {
        TD_TRY(td_tag_check(tag, err));
        c->tags = TD_NEW(char *);
        c->tags[c->tag_count++] = td_strdup(tag);
    }
    td_task_offload(&c->request.task, read_labels, NULL, c);
    return td_request_then(&c->request, report_saves);
}

static void clear_saves(void *self)
{
    saves_request *c = self;
    for (size_t i = 0; c->files && i < 2 * c->tag_count; i++) {
        td_save_label_clear(&c->files[i].label);
        free(c->files[i].flaw);
    }
    for (size_t i = 0; i < c->tag_count; i++)
        free(c->tags[i]);
    free((void *)c->tags);
    free(c->files);
}

const td_handler td_handler_list_saves = {
    .name = "tags",
    .role = TD_ROLE_WORKER,
    .always_served = true,
    .size = sizeof(saves_request),
    .run = list_saves,
    .clear = clear_saves,
};
