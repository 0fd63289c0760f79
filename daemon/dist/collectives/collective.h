/* One member's part of one collective. Loop thread only.
 *
 * Each member sends each other one an offer: its terms, and any part of its input that goes
 * straight there. Once all the offers have come and agree, a small collective is done, and a large
 * one goes round the ring, or through NCCL. A member answers the offers only when it has all that
 * it needs and its own large ones have arrived, or with its failure. So while a member still waits
 * for another, it has a request in flight there, and learns at once if that one fails or dies. Only
 * a small offer can be overtaken by its sender's answer: if it is late, a `linger` takes that
 * request's place.
 *
 * The tensors' device picks the kernels, since all arithmetic here is done by ops. */
#pragma once

#include "daemon/dist/collectives/box.h"
#include "daemon/dist/collectives/plan.h"
#include "daemon/dist/outcall.h"

typedef struct td_collective td_collective;

/* A task's wait for a collective. Its owner embeds it, zeroed, and may set the first three. */
typedef struct td_collective_call td_collective_call;
struct td_collective_call {
    /* Runs once the result is there. No call whose plan has a context ends before every member's
     * `ready` has run. */
    td_status (*ready)(td_collective_call *call, const td_collective *collective, td_error *err);
    /* Runs last, after success only. A failure fails the task. */
    void (*done)(td_collective_call *call);
    bool background;

    td_tensor *result; /* for the owner to take; NULL for a member that gets none */
    td_wait wait;
    td_collective *collective;
};

/* Copies the plan, which has been checked. It ends with `task`, or at that one's deadline. */
void td_collective_start(td_collective_call *call, td_task *task, td_worker *worker,
                         const td_plan *plan);

/* An offer, a piece or a turn has come for a collective that is running. */
void td_collective_hear(td_collective *collective, td_letter *offer);
td_status td_collective_take_piece(td_collective *collective, td_letter *piece, td_error *err);
td_status td_collective_take_turn(td_collective *collective, td_letter *turn, td_error *err);

/* ---- For the algorithms, and for `ready` */

typedef struct td_member {
    td_collective *collective;
    td_letter *offer; /* from that rank */
    td_outcall call;  /* this member's offer to it */
    bool travelling;  /* that offer is large, and has not been acknowledged */
    td_outcall watch;
    td_tensor *withheld; /* the part that this member's offer left for NCCL to carry */
    td_tensor *part;     /* the one that came from that rank after its offer */
    td_outcall follow_up;
} td_member;

struct td_collective {
    td_task task;
    td_worker *worker;
    td_plan plan; /* it owns what this points to */
    char *terms;
    td_collective_call *call; /* NULL once that has ended */
    td_task *waiter;          /* the call's */
    td_box *box;
    size_t heard;
    size_t unanswered;
    bool is_large;
    int64_t watch_from; /* when to watch those whose offers were overtaken; 0 if there are none */
    struct td_ring *ring;
    struct td_nccl_run *nccl;
    td_letter *turns[2]; /* by their `start` */
    td_letter **pieces;  /* that have come and wait their turn */
    size_t piece_count;
    size_t piece_capacity;
    td_tensor *result;
    char label[TD_KEY_SIZE];
    char awaited[4 * TD_WORKER_SIZE];
    td_member members[];
};

static inline const Td__Offer *td_collective_offer(const td_collective *collective, size_t rank)
{
    return collective->members[rank].offer->envelope->offer;
}

/* What came from a rank straight to this member, or NULL. */
static inline td_tensor *td_collective_part(const td_collective *collective, size_t rank)
{
    const td_member *member = &collective->members[rank];
    return member->offer->count == 1 ? member->offer->tensors[0] : member->part;
}

/* Sends another member the one letter that may follow the offer, and takes it in any case. */
td_status td_collective_follow_up(td_collective *collective, size_t rank, td_letter *letter,
                                  td_error *err);

/* The last steps: for when all parts have come, and for when the result is there. */
td_status td_collective_combine(td_collective *collective, td_error *err);
td_status td_collective_conclude(void *self, td_error *err);
