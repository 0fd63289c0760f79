#include "daemon/collectives/mailbox.h"

#include <stdio.h>

enum {
    KEY_SIZE = TD_COLLECTIVE_ID_SIZE + 24,
    MAX_FAILED_MAILBOXES = 1024,
};

static td_mailbox *find_or_add(td_collectives *collectives, const char *id, size_t rank)
{
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "%zu/%s", rank, id);
    size_t length = strlen(key);
    td_mailbox *mailbox = NULL;
    HASH_FIND(hh, collectives->mailboxes, key, length, mailbox);
    if (!mailbox) {
        mailbox = td_allocate(1, sizeof(td_mailbox) + length + 1);
        mailbox->collectives = collectives;
        memcpy(mailbox->key, key, length + 1);
        HASH_ADD_KEYPTR(hh, collectives->mailboxes, mailbox->key, length, mailbox);
    }
    mailbox->references++;
    return mailbox;
}

td_mailbox *td_mailbox_open(td_collectives *collectives, const char *id, size_t rank, td_task *task)
{
    td_mailbox *mailbox = find_or_add(collectives, id, rank);
    if (!mailbox->message)
        return mailbox;
    td_error failure;
    td_error_set(&failure, mailbox->status, "%s", mailbox->message);
    td_task_relay(task, &failure);
    td_mailbox_unref(mailbox);
    return NULL;
}

static void free_proposals(td_mailbox *mailbox)
{
    for (size_t i = 0; i < mailbox->capacity; i++)
        td_message_unref(mailbox->proposals[i]);
    free(TD_TAKE(mailbox->proposals));
    mailbox->capacity = 0;
}

void td_mailbox_unref(td_mailbox *mailbox)
{
    if (!mailbox || --mailbox->references)
        return;
    if (!mailbox->closed)
        HASH_DEL(mailbox->collectives->mailboxes, mailbox);
    free_proposals(mailbox);
    free(mailbox->message);
    free(mailbox);
}

td_status td_mailbox_put(td_mailbox *mailbox, td_message *proposal, td_error *err)
{
    size_t rank = proposal->envelope->offer->from, known = mailbox->capacity;
    if (rank >= TD_MAX_MEMBERS)
        return td_fail(err, TD_INVALID, "rank %zu is out of range", rank);
    if (rank >= known) {
        TD_RESERVE(mailbox->proposals, mailbox->capacity, rank + 1);
        memset(mailbox->proposals + known, 0, (mailbox->capacity - known) * sizeof(void *));
    }
    if (mailbox->proposals[rank])
        return td_fail(err, TD_INVALID, "rank %zu has joined this collective twice", rank);
    mailbox->proposals[rank] = td_message_ref(proposal);
    return TD_OK;
}

static void forget_oldest_failure(td_collectives *collectives)
{
    td_mailbox *mailbox = collectives->mailboxes;
    while (!mailbox->message)
        mailbox = mailbox->hh.next;
    HASH_DEL(collectives->mailboxes, mailbox);
    collectives->failed_mailboxes--;
    td_mailbox_unref(mailbox);
}

void td_mailbox_close(td_mailbox *mailbox, const td_error *failure)
{
    td_collectives *collectives = mailbox->collectives;
    if (mailbox->closed)
        return;
    mailbox->closed = true;
    mailbox->collective = NULL;
    free_proposals(mailbox);
    td_queue_wake(&mailbox->proposers, failure);
    if (!failure) {
        HASH_DEL(collectives->mailboxes, mailbox);
        return;
    }
    mailbox->status = failure->status;
    mailbox->message = td_strdup(failure->message);
    mailbox->references++;
    if (++collectives->failed_mailboxes > MAX_FAILED_MAILBOXES)
        forget_oldest_failure(collectives);
}

void td_mailbox_fail(td_collectives *collectives, const char *id, size_t rank,
                     const td_error *failure)
{
    td_mailbox *mailbox = find_or_add(collectives, id, rank);
    if (!mailbox->collective)
        td_mailbox_close(mailbox, failure);
    td_mailbox_unref(mailbox);
}

void td_mailboxes_free(td_collectives *collectives)
{
    while (collectives->failed_mailboxes)
        forget_oldest_failure(collectives);
}
