/* Runs one member's part of one collective. Loop thread only.
 *
 * Each member sends each other one a proposal: its terms, and any part of its input that goes
 * straight there. Once all the proposals have come and agree, one of the algorithms in algorithm.h
 * does the rest. A member answers the proposals only when it has
 * all that it needs and its own large ones have arrived, or with its failure. So while a member
 * still waits for another, it has a request in flight there, and learns at once if that one fails
 * or dies. Only a small proposal can be overtaken by its sender's answer: if it is late, a `linger`
 * takes that request's place.
 *
 * The tensors' device picks the kernels, since all arithmetic here is done by ops. */
#pragma once

#include "daemon/collectives/mailbox.h"
#include "daemon/collectives/plan.h"
#include "daemon/rpc/peer_call.h"

typedef struct td_algorithm td_algorithm;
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
void td_collective_start(td_collective_call *call, td_task *task, td_collectives *collectives,
                         const td_plan *plan);

/* A chunk or a ticket has come for a collective that is running. */
td_status td_collective_take_chunk(td_collective *collective, td_message *chunk, td_error *err);
td_status td_collective_take_ticket(td_collective *collective, td_message *ticket, td_error *err);

/* ---- For the algorithms, and for `ready` */

typedef struct td_member {
    td_collective *collective;
    td_message *proposal; /* from that rank */
    td_peer_call call;    /* this member's proposal to it */
    bool travelling;      /* that proposal is large, and has not been acknowledged */
    td_peer_call watch;
    td_tensor *withheld; /* the part that this member's proposal left for NCCL to carry */
    td_tensor *part;     /* the one that came from that rank after its proposal */
    td_peer_call follow_up;
} td_member;

struct td_collective {
    td_task task;
    td_collectives *collectives;
    td_rpc *rpc;
    td_runtime *runtime;
    td_plan plan; /* it owns what this points to */
    char *terms;
    td_collective_call *call; /* NULL once that has ended */
    td_task *waiter;          /* the call's */
    td_mailbox *mailbox;
    size_t heard;
    size_t unanswered;
    bool is_large;
    int64_t watch_from;            /* when to watch those whose proposals were overtaken, or 0 */
    const td_algorithm *algorithm; /* NULL until all proposals have come */
    void *state;                   /* the algorithm's own, or NULL */
    td_message *tickets[2];        /* by their `start` */
    td_message **chunks;           /* that have come and wait to be used */
    size_t chunk_count;
    size_t chunk_capacity;
    td_tensor *result;
    char label[TD_KEY_SIZE];
    char awaited[4 * TD_WORKER_SIZE];
    td_member members[];
};

static inline const Td__Offer *td_collective_proposal(const td_collective *collective, size_t rank)
{
    return collective->members[rank].proposal->envelope->offer;
}

/* What came from a rank straight to this member, or NULL. */
static inline td_tensor *td_collective_part(const td_collective *collective, size_t rank)
{
    const td_member *member = &collective->members[rank];
    return member->proposal->count == 1 ? member->proposal->tensors[0] : member->part;
}
