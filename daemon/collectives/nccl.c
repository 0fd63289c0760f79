/* The algorithm that hands a collective to NCCL. Loop thread only.
 *
 * NCCL hangs unless all members make their calls in the same order, and may hang if a GPU works for
 * two communicators at once. So a worker gives one collective at a time its ticket. The members
 * take their tickets in the order of their names, by passing a message along, so no two collectives
 * can each hold a ticket that the other waits for. The message also finds out whether they all
 * still have the same communicator. The last member then tells all to start, with that one's id or
 * a new one.
 *
 * A member keeps its ticket until all have answered its proposals. If it fails meanwhile, it drops
 * the communicator, whose members may be out of step. Nor does it succeed before those answers:
 * another member's abort can let its kernel end with wrong values. */
#include <stdio.h>

#include "daemon/collectives/communicators.h"
#include "daemon/collectives/direct.h"
#include "daemon/collectives/nccl_job.h"
#include "daemon/task/span.h"

typedef struct td_nccl_run {
    td_nccl_work work;
    td_collective *collective;
    td_nccl *nccl;
    uint64_t key;
    size_t before, after, last; /* ranks in the order of names; its own where there is none */
    td_nccl_slot *slot;         /* while it has the ticket */
    atomic_bool cancelled;
} td_nccl_run;

/* ---- Whether it applies */

static td_status propose(td_collective *c, size_t rank, td_message *message, td_error *err)
{
    Td__Offer *proposal = message->envelope->offer;
    const td_nccl *nccl = c->collectives->nccl;
    const td_tensor *input = c->plan.input;
    if (!nccl)
        return TD_OK;
    proposal->gpus = (ProtobufCBinaryData){nccl->gpus_size, nccl->gpus};
    proposal->wants_nccl =
        input && !td_on_host(input) && td_plan_is_large(&c->plan, td_tensor_bytes(input));
    return TD_OK;
}

/* A member without an input gets its result on the device with the root's number. */
static const char *device_of(const td_collective *c, size_t rank)
{
    size_t giver = td_plan_has_input(&c->plan, rank) ? rank : c->plan.root;
    const Td__Tensor *input = td_collective_proposal(c, giver)->input;
    return input ? input->device : "";
}

/* The UUID, or NULL. */
static const uint8_t *gpu_of(const td_collective *c, size_t rank)
{
    const ProtobufCBinaryData *gpus = &td_collective_proposal(c, rank)->gpus;
    const char *device = device_of(c, rank);
    if (strncmp(device, "cuda:", 5) != 0)
        return NULL;
    size_t index = strtoul(device + 5, NULL, 10);
    return index < gpus->len / TD_GPU_UUID_SIZE ? gpus->data + index * TD_GPU_UUID_SIZE : NULL;
}

typedef enum obstacle {
    NOT_ON,
    SAME_WORKER,
    SAME_GPU,
    REDUCTION,
} obstacle;

/* The log tells of each kind once. It takes `why`. */
static bool decline(const td_collective *c, obstacle kind, char *why)
{
    td_nccl *nccl = c->collectives->nccl;
    TD_AUTO_FREE char *text = td_format("%s goes over TLS instead of NCCL: %s", c->terms, why);
    if (!(nccl->warned >> kind & 1))
        nccl->warn(nccl->owner, text);
    nccl->warned |= 1U << kind;
    free(why);
    return false;
}

static bool applies(const td_collective *c)
{
    const td_group *group = c->plan.group;
    const uint8_t *gpus[TD_MAX_MEMBERS];
    bool is_wanted = false;
    for (size_t rank = 0; rank < group->size; rank++)
        is_wanted |= td_collective_proposal(c, rank)->wants_nccl;
    /* NCCL's own collectives count on this member's input being large, whatever the others say. */
    if (c->plan.input && td_plan_has_ring(&c->plan))
        is_wanted = td_collective_proposal(c, group->rank)->wants_nccl;
    if (!is_wanted || !c->collectives->nccl)
        return false;
    for (size_t rank = 0; rank < group->size; rank++) {
        const char *name = group->names[rank];
        gpus[rank] = gpu_of(c, rank);
        if (!gpus[rank])
            return decline(c, NOT_ON, td_format("%s has nccl off, or lacks the GPU", name));
        for (size_t other = 0; other < rank; other++) {
            /* Within a process NCCL reaches into its peers' tensors, which a pool forbids. */
            if (strcmp(group->names[other], name) == 0)
                return decline(c, SAME_WORKER, td_format("%s has several ranks", name));
            if (memcmp(gpus[other], gpus[rank], TD_GPU_UUID_SIZE) == 0)
                return decline(c, SAME_GPU,
                               td_format("%s and %s share a GPU", group->names[other], name));
        }
    }
    return td_nccl_can_do(&c->plan) ||
           decline(c, REDUCTION, td_strdup("NCCL lacks that reduction"));
}

/* ---- On other threads */

static bool is_cancelled(const td_nccl_job *job)
{
    return atomic_load(&TD_CONTAINER(job, td_nccl_run, work.job)->cancelled);
}

static td_gpu *gpu_for(const td_nccl_run *r)
{
    return td_gpu_handle(r->collective->runtime, r->work.device);
}

static td_status prepare(void *self, td_error *err)
{
    return td_nccl_prepare(&((td_nccl_run *)self)->work, err);
}

static td_status make_id(void *self, td_error *err)
{
    td_nccl_run *r = self;
    return r->nccl->module->make_id(r->nccl->library, gpu_for(r), r->work.job.id, err);
}

static td_status call_nccl(void *self, td_error *err)
{
    td_nccl_run *r = self;
    return r->nccl->module->run(r->nccl->library, gpu_for(r), &r->slot->communicator, &r->work.job,
                                err);
}

static td_status finish(void *self, td_error *err)
{
    return td_nccl_finish(&((td_nccl_run *)self)->work, err);
}

/* ---- The continuations, last first */

static td_status collect(void *self, td_error *err)
{
    td_nccl_run *r = self;
    td_collective *c = r->collective;
    if (!r->work.is_whole)
        return td_direct_combine(c, err);
    td_task_then(&c->task, td_collective_conclude, c);
    bool is_final =
        !td_operation_find(c->plan.operation)->reduces ||
        (c->plan.reduction != TD_REDUCTION(AVG) && r->work.input->dtype == c->plan.input->dtype);
    return td_task_compute(&c->task, is_final, finish, r, err);
}

static bool holds_group(const td_nccl_run *r)
{
    return r->slot->communicator && r->slot->key == r->key;
}

static bool has_communicator(const td_nccl_run *r, const unsigned char *id)
{
    return id && holds_group(r) && memcmp(r->slot->id, id, TD_NCCL_ID_SIZE) == 0;
}

static td_status exchange(td_nccl_run *r)
{
    td_collective *c = r->collective;
    if (!has_communicator(r, r->work.job.id))
        td_nccl_vacate(r->nccl, r->slot);
    r->slot->key = r->key;
    r->slot->used = ++r->nccl->uses;
    memcpy(r->slot->id, r->work.job.id, TD_NCCL_ID_SIZE);
    snprintf(c->awaited, sizeof c->awaited, "NCCL");
    td_span_work(&c->task, "compute", "nccl");
    td_task_offload_to(&c->task, r->nccl->thread, call_nccl, r);
    return td_task_then(&c->task, collect, r);
}

/* `id` may be NULL. */
static td_status send_ticket(td_nccl_run *r, size_t rank, bool start, const unsigned char *id,
                             td_error *err)
{
    td_collective *c = r->collective;
    td_message *message = td_message_new(c->rpc, TD__ENVELOPE__BODY_TURN);
    Td__Turn *ticket = message->envelope->turn;
    ticket->id = td_message_text(message, c->plan.id);
    ticket->to = (uint32_t)rank;
    ticket->start = start;
    if (id)
        ticket->communicator = (ProtobufCBinaryData){
            TD_NCCL_ID_SIZE, memcpy(td_message_pointers(message, TD_NCCL_ID_SIZE / sizeof(void *)),
                                    id, TD_NCCL_ID_SIZE)};
    return td_collective_follow_up(c, rank, message, err);
}

/* NULL if the ticket has none. */
static const unsigned char *id_in(const td_message *ticket)
{
    const ProtobufCBinaryData *id = &ticket->envelope->turn->communicator;
    return id->len == TD_NCCL_ID_SIZE ? id->data : NULL;
}

static td_status start_all(void *self, td_error *err)
{
    td_nccl_run *r = self;
    for (size_t rank = 0; rank < r->collective->plan.group->size; rank++) {
        if (rank != r->last)
            TD_TRY(send_ticket(r, rank, true, r->work.job.id, err));
    }
    return exchange(r);
}

static td_status sleep_for(td_nccl_run *r, size_t rank, td_continuation then)
{
    td_collective *c = r->collective;
    snprintf(c->awaited, sizeof c->awaited, "a turn at NCCL from %s", c->plan.group->names[rank]);
    td_task_sleep(&c->task);
    return td_task_then(&c->task, then, r);
}

static td_status await_start(void *self, td_error *err)
{
    td_nccl_run *r = self;
    const td_message *start = r->collective->tickets[true];
    if (!start)
        return sleep_for(r, r->last, await_start);
    const unsigned char *id = id_in(start);
    if (!id)
        return td_fail(err, TD_INVALID, "a start came without a communicator");
    memcpy(r->work.job.id, id, TD_NCCL_ID_SIZE);
    return exchange(r);
}

static td_status take_ticket(void *self, td_error *err)
{
    td_nccl_run *r = self;
    td_collective *c = r->collective;
    size_t own = c->plan.group->rank;
    const td_message *passed = c->tickets[false];
    if (r->before != own && !passed)
        return sleep_for(r, r->before, take_ticket);
    if (r->nccl->busy) {
        snprintf(c->awaited, sizeof c->awaited, "another collective to finish with NCCL");
        td_queue_wait(&r->nccl->waiting, &c->task, c->awaited);
        return td_task_then(&c->task, take_ticket, r);
    }
    r->nccl->busy = true;
    r->slot = td_nccl_find(r->nccl, r->key);
    bool is_shared = r->before == own ? holds_group(r) : has_communicator(r, id_in(passed));
    const unsigned char *id = is_shared ? r->slot->id : NULL;
    if (r->last != own) {
        TD_TRY(send_ticket(r, r->after, false, id, err));
        return await_start(r, err);
    }
    if (is_shared)
        memcpy(r->work.job.id, id, TD_NCCL_ID_SIZE);
    else
        td_task_offload_to(&c->task, r->nccl->thread, make_id, r);
    return td_task_then(&c->task, start_all, r);
}

static void find_neighbours(td_nccl_run *r, const td_group *group)
{
    const char *const *names = group->names;
    size_t own = r->before = r->after = r->last = group->rank;
    for (size_t rank = 0; rank < group->size; rank++) {
        int side = strcmp(names[rank], names[own]);
        if (side < 0 && (r->before == own || strcmp(names[rank], names[r->before]) > 0))
            r->before = rank;
        if (side > 0 && (r->after == own || strcmp(names[rank], names[r->after]) < 0))
            r->after = rank;
        if (strcmp(names[rank], names[r->last]) > 0)
            r->last = rank;
    }
}

static td_status begin(void *self, td_error *err)
{
    td_collective *c = self;
    const td_group *group = c->plan.group;
    td_nccl_run *r = c->state = TD_NEW(td_nccl_run);
    c->is_large = true;
    r->collective = r->work.collective = c;
    r->nccl = c->collectives->nccl;
    r->work.job.is_cancelled = is_cancelled;
    r->work.is_whole = td_plan_has_ring(&c->plan);
    r->key = group->hash;
    for (size_t rank = 0; rank < group->size; rank++)
        r->key = td_hash_bytes(r->key, gpu_of(c, rank), TD_GPU_UUID_SIZE);
    find_neighbours(r, group);
    TD_TRY(td_device_find(c->runtime, device_of(c, group->rank), &r->work.device, err));
    /* Before the ticket, so that no member's kernel waits for another's executors. */
    td_task_offload(&c->task, prepare, NULL, r);
    return td_task_then(&c->task, take_ticket, r);
}

static void cancel(void *self)
{
    atomic_store(&((td_nccl_run *)self)->cancelled, true);
}

static void free_run(void *self)
{
    td_nccl_run *r = self;
    if (r->slot) {
        if (atomic_load(&r->cancelled) && r->slot->key == r->key)
            td_nccl_vacate(r->nccl, r->slot);
        r->nccl->busy = false;
        td_queue_wake(&r->nccl->waiting, NULL);
    }
    td_nccl_work_clear(&r->work);
    free(r);
}

const td_algorithm td_algorithm_nccl = {propose, applies, begin, cancel, free_run};
