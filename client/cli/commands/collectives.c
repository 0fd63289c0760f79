/* The collectives. They differ only in how their arguments name the members. */
#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "client/cli/arguments.h"
#include "client/cli/members.h"
#include "common/memory.h"

static td_status add_member(td_members *members, const char *worker, tensord_ref *input,
                            td_error *err)
{
    TD_TRY(td_group_size_check(members->count + 1, 0, err));
    members->workers[members->count] = worker;
    members->inputs[members->count++] = input;
    return TD_OK;
}

/* REF... */
static td_status read_references(td_job *job, td_members *members, td_error *err)
{
    TD_TRY(td_arguments_references(job, 0, false, err));
    for (size_t i = 0; i < job->ref_count; i++)
        TD_TRY(add_member(members, tensord_ref_worker(job->refs[i]), job->refs[i], err));
    return TD_OK;
}

/* REF WORKER...: the root is the reference's worker, which comes first unless it is listed. */
static td_status read_workers(td_job *job, td_members *members, td_error *err)
{
    tensord_ref *ref = NULL;
    TD_TRY(td_argument_reference(job, td_job_argument(job, 0), &ref, err));
    size_t place = 1;
    while (place < job->line.count &&
           strcmp(td_job_argument(job, place), tensord_ref_worker(ref)) != 0)
        place++;
    if (place < job->line.count)
        members->collective.root = place - 1;
    else
        TD_TRY(add_member(members, tensord_ref_worker(ref), ref, err));
    for (size_t i = 1; i < job->line.count; i++)
        TD_TRY(add_member(members, td_job_argument(job, i), ref, err));
    return TD_OK;
}

static td_status read_root(const td_job *job, td_members *members, td_error *err)
{
    const char *text = td_job_flag(job, TD_FLAG_ROOT);
    if (!text)
        return TD_OK;
    char *end = NULL;
    members->collective.root = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || members->collective.root >= members->count)
        return td_fail(err, TD_INVALID, "--root must be a rank from 0 to %zu, not '%.100s'",
                       members->count - 1, text);
    return TD_OK;
}

/* One list serves every member, and otherwise each has its own. Free `*numbers` in any case. */
static td_status read_splits(const td_job *job, td_members *members, int64_t **numbers,
                             td_error *err)
{
    static const char between[] = "[], ";
    const char *text = td_job_flag(job, TD_FLAG_SPLITS);
    size_t count = 0, capacity = 0, size = members->count;
    if (!text)
        return TD_OK;
    for (const char *at = text + strspn(text, between); *at; at += strspn(at, between)) {
        char *end = NULL;
        TD_RESERVE(*numbers, capacity, count + 1);
        errno = 0;
        (*numbers)[count++] = strtoll(at, &end, 10);
        if (!isdigit((unsigned char)*at) || errno)
            return td_fail(err, TD_INVALID, "--splits takes numbers of rows, not '%.100s'", text);
        at = end;
    }
    bool each = members->collective.operation == TENSORD_ALL_TO_ALL && count == size * size;
    if (count != size && !each)
        return td_fail(err, TD_INVALID, "--splits has %zu numbers for %zu members", count, size);
    for (size_t rank = 0; rank < size; rank++)
        members->splits[rank] = *numbers + (each ? rank * size : 0);
    return TD_OK;
}

static td_status run(td_job *job, tensord_operation operation, td_error *err)
{
    td_members members = {.collective.operation = operation};
    bool from_root = operation == TENSORD_BROADCAST || operation == TENSORD_SCATTER;
    TD_TRY(from_root ? read_workers(job, &members, err) : read_references(job, &members, err));
    TD_TRY(read_root(job, &members, err));
    int reduction = TENSORD_SUM;
    if (td_job_flag(job, TD_FLAG_OP))
        TD_TRY(td_reduction_find(td_job_flag(job, TD_FLAG_OP), &reduction, err));
    members.collective.reduction = (tensord_reduction)reduction;
    TD_AUTO_FREE int64_t *splits = NULL;
    TD_TRY(read_splits(job, &members, &splits, err));
    return td_members_run(job, &members, err);
}

#define COLLECTIVE(command, OPERATION, own_flags, ...)                   \
    static td_status run_##command(td_job *job, td_error *err)           \
    {                                                                    \
        return run(job, TENSORD_##OPERATION, err);                       \
    }                                                                    \
    const td_command td_command_##command = {                            \
        __VA_ARGS__,                                                     \
        .least = 1,                                                      \
        .most = TD_ANY_NUMBER,                                           \
        .flags = TD_KEEP_FLAGS | TD_WITH(NO_GRAD) | (own_flags),         \
        .traits = TD_GIVES_REFERENCES | TD_USES_CONTEXT | TD_RUNS_ALONE, \
        .run = run_##command,                                            \
    }

#define BY_REFERENCES "Each reference makes its worker a member, and rank is argument order.\n"
#define BY_WORKERS                                                                   \
    "The members are the WORKERs, in order of rank. REF's worker is the root, and\n" \
    "comes first unless it is among them.\n"
#define TO_ALL "It prints one reference for each member."
#define TO_ROOT "It prints one reference, on the root."

COLLECTIVE(all_reduce, ALL_REDUCE, TD_WITH(OP), .name = "all-reduce", .usage = "REF...",
           .summary = "reduce tensors, and give each member the result",
           .details = BY_REFERENCES TO_ALL,
           .examples = "tensorctl all-reduce w0:g w1:g w2:g --op avg --name mean");

COLLECTIVE(reduce, REDUCE, TD_WITH(OP) | TD_WITH(ROOT), .name = "reduce", .usage = "REF...",
           .summary = "reduce tensors, and give the root the result",
           .details = BY_REFERENCES TO_ROOT,
           .examples = "tensorctl reduce w0:loss w1:loss --op max --root 1");

COLLECTIVE(reduce_scatter, REDUCE_SCATTER, TD_WITH(OP), .name = "reduce-scatter", .usage = "REF...",
           .summary = "reduce tensors, and share out the result's rows",
           .details = BY_REFERENCES TO_ALL,
           .examples = "tensorctl reduce-scatter w0:g w1:g --name shard");

COLLECTIVE(all_gather, ALL_GATHER, 0, .name = "all-gather", .usage = "REF...",
           .summary = "concatenate tensors on each member", .details = BY_REFERENCES TO_ALL,
           .examples = "tensorctl all-gather w0:shard w1:shard --name whole");

COLLECTIVE(gather, GATHER, TD_WITH(ROOT), .name = "gather", .usage = "REF...",
           .summary = "concatenate tensors on the root", .details = BY_REFERENCES TO_ROOT,
           .examples = "tensorctl gather w0:scores w1:scores w2:scores");

COLLECTIVE(broadcast, BROADCAST, TD_WITH(ROOT), .name = "broadcast", .usage = "REF WORKER...",
           .summary = "copy a tensor to other workers", .details = BY_WORKERS TO_ALL,
           .examples = "tensorctl broadcast w0:weight w1 w2 --name weight --requires-grad");

COLLECTIVE(scatter, SCATTER, TD_WITH(ROOT) | TD_WITH(SPLITS), .name = "scatter",
           .usage = "REF WORKER...", .summary = "share out a tensor's rows among workers",
           .details = BY_WORKERS TO_ALL,
           .examples = "tensorctl scatter w0:images w1 w2 --name shard\n"
                       "tensorctl scatter w0:x w1 --splits 1,3");

COLLECTIVE(all_to_all, ALL_TO_ALL, TD_WITH(SPLITS), .name = "all-to-all", .usage = "REF...",
           .summary = "send each member its rows of every tensor",
           .details = BY_REFERENCES
           "Give --splits once for all members, or once for each.\n" TO_ALL,
           .examples = "tensorctl all-to-all w0:x w1:x --splits 1,3 --splits 2,0");
