/* Where the offers for one member of one collective arrive, also before that member has. A box
 * whose collective failed stays for a while, so that latecomers fail at once too. Loop thread only.
 */
#pragma once

#include <uthash.h>

#include "daemon/dist/collectives/group.h"
#include "daemon/dist/letter.h"

typedef struct td_box {
    size_t references;
    td_worker *worker;
    struct td_collective *collective; /* while it takes offers and pieces */
    td_letter **offers;               /* by rank; NULL where none has come */
    size_t capacity;
    td_queue offerers; /* their requests, which are answered when the box closes */
    bool closed;
    td_status status; /* with `message`, after a failure */
    char *message;
    UT_hash_handle hh;
    char key[];
} td_box;

/* Finds or makes it, and gives a reference. If it has failed, this fails `task` the same way, and
 * returns NULL. The id must be valid. */
td_box *td_box_open(td_worker *worker, const char *id, size_t rank, td_task *task);
void td_box_unref(td_box *box); /* accepts NULL */

/* Keeps a reference to the letter. A second offer from one rank is an error. */
td_status td_box_put(td_box *box, td_letter *offer, td_error *err);

/* Answers the offerers. Only the first call counts. */
void td_box_close(td_box *box, const td_error *failure);

/* For a member that fails before its collective starts, so that the others need not wait for it. */
void td_box_fail(td_worker *worker, const char *id, size_t rank, const td_error *failure);

void td_boxes_free(td_worker *worker);
