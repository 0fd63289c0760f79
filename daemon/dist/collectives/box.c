#include "daemon/dist/collectives/box.h"

#include <stdio.h>

enum {
    KEY_SIZE = TD_COLLECTIVE_ID_SIZE + 24,
    MAX_FAILED_BOXES = 1024,
};

static td_box *find_or_add(td_worker *worker, const char *id, size_t rank)
{
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "%zu/%s", rank, id);
    size_t length = strlen(key);
    td_box *box = NULL;
    HASH_FIND(hh, worker->boxes, key, length, box);
    if (!box) {
        box = td_allocate(1, sizeof(td_box) + length + 1);
        box->worker = worker;
        memcpy(box->key, key, length + 1);
        HASH_ADD_KEYPTR(hh, worker->boxes, box->key, length, box);
    }
    box->references++;
    return box;
}

td_box *td_box_open(td_worker *worker, const char *id, size_t rank, td_task *task)
{
    td_box *box = find_or_add(worker, id, rank);
    if (!box->message)
        return box;
    td_error failure;
    td_error_set(&failure, box->status, "%s", box->message);
    td_task_relay(task, &failure);
    td_box_unref(box);
    return NULL;
}

static void free_offers(td_box *box)
{
    for (size_t i = 0; i < box->capacity; i++)
        td_letter_unref(box->offers[i]);
    free(TD_TAKE(box->offers));
    box->capacity = 0;
}

void td_box_unref(td_box *box)
{
    if (!box || --box->references)
        return;
    if (!box->closed)
        HASH_DEL(box->worker->boxes, box);
    free_offers(box);
    free(box->message);
    free(box);
}

td_status td_box_put(td_box *box, td_letter *offer, td_error *err)
{
    size_t rank = offer->envelope->offer->from, known = box->capacity;
    if (rank >= TD_MAX_MEMBERS)
        return td_fail(err, TD_INVALID, "rank %zu is out of range", rank);
    if (rank >= known) {
        TD_RESERVE(box->offers, box->capacity, rank + 1);
        memset(box->offers + known, 0, (box->capacity - known) * sizeof(void *));
    }
    if (box->offers[rank])
        return td_fail(err, TD_INVALID, "rank %zu has joined this collective twice", rank);
    box->offers[rank] = td_letter_ref(offer);
    return TD_OK;
}

static void forget_oldest_failure(td_worker *worker)
{
    td_box *box = worker->boxes;
    while (!box->message)
        box = box->hh.next;
    HASH_DEL(worker->boxes, box);
    worker->failed_boxes--;
    td_box_unref(box);
}

void td_box_close(td_box *box, const td_error *failure)
{
    td_worker *worker = box->worker;
    if (box->closed)
        return;
    box->closed = true;
    box->collective = NULL;
    free_offers(box);
    td_queue_wake(&box->offerers, failure);
    if (!failure) {
        HASH_DEL(worker->boxes, box);
        return;
    }
    box->status = failure->status;
    box->message = td_strdup(failure->message);
    box->references++;
    if (++worker->failed_boxes > MAX_FAILED_BOXES)
        forget_oldest_failure(worker);
}

void td_box_fail(td_worker *worker, const char *id, size_t rank, const td_error *failure)
{
    td_box *box = find_or_add(worker, id, rank);
    if (!box->collective)
        td_box_close(box, failure);
    td_box_unref(box);
}

void td_boxes_free(td_worker *worker)
{
    while (worker->failed_boxes)
        forget_oldest_failure(worker);
}
