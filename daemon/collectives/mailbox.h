/* Where the proposals for one member of one collective arrive, also before that member has. A
 * mailbox whose collective failed stays for a while, so that latecomers fail at once too. Loop
 * thread only. */
#pragma once

#include <uthash.h>

#include "daemon/collectives/collectives.h"
#include "daemon/collectives/group.h"
#include "daemon/rpc/message.h"

typedef struct td_mailbox {
    size_t references;
    td_collectives *collectives;
    struct td_collective *collective; /* while it takes proposals and chunks */
    td_message **proposals;           /* by rank; NULL where none has come */
    size_t capacity;
    td_queue proposers; /* their requests, which are answered when the mailbox closes */
    bool closed;
    td_status status; /* with `message`, after a failure */
    char *message;
    UT_hash_handle hh;
    char key[];
} td_mailbox;

/* Finds or makes it, and gives a reference. If it has failed, this fails `task` the same way, and
 * returns NULL. The id must be valid. */
td_mailbox *td_mailbox_open(td_collectives *collectives, const char *id, size_t rank,
                            td_task *task);
void td_mailbox_unref(td_mailbox *mailbox); /* accepts NULL */

/* Keeps a reference to the message. A second proposal from one rank is an error. */
td_status td_mailbox_put(td_mailbox *mailbox, td_message *proposal, td_error *err);

/* Answers the proposers. Only the first call counts. */
void td_mailbox_close(td_mailbox *mailbox, const td_error *failure);

/* For a member that fails before its collective starts, so that the others need not wait for it. */
void td_mailbox_fail(td_collectives *collectives, const char *id, size_t rank,
                     const td_error *failure);

void td_mailboxes_free(td_collectives *collectives);
