#include "client/cli/members.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/arguments.h"
#include "common/memory.h"

/* Requests that succeed or fail together. */
typedef struct requests {
    tensord_future *futures[TD_MAX_MEMBERS];
    size_t count;
} requests;

static void requests_clear(requests *all)
{
    while (all->count) {
        tensord_future *future = all->futures[--all->count];
        tensord_future_abandon(future);
        tensord_future_free(future);
    }
}

/* Until all have succeeded, or one has failed. */
static td_status wait_for_all(td_job *job, const requests *all, td_error *err)
{
    TD_TRY(td_session_flush(job->session, err));
    for (;;) {
        size_t done = 0;
        for (size_t i = 0; i < all->count; i++) {
            if (tensord_future_done(all->futures[i])) {
                TD_TRY(td_session_wait(job->session, all->futures[i], err));
                done++;
            }
        }
        if (done == all->count)
            return TD_OK;
        TD_TRY(td_check_interrupt(err));
        tensord_poll(job->session->client, -1, TENSORD_FOREVER);
    }
}

static td_status start_members(td_job *job, const td_members *members,
                               const tensord_options *options, requests *all, td_error *err)
{
    char id[TD_GROUP_NAME_SIZE] = "";
    tensord_ref **result = job->promised;
    for (size_t rank = 0; rank < members->count; rank++) {
        TD_CLEANUP(td_group_cleanup) tensord_group *group = NULL;
        tensord_error error;
        TD_TRY(td_error_import(tensord_group_new(job->session->client, rank ? id : NULL,
                                                 members->workers, members->count, rank, &group,
                                                 &error),
                               &error, err));
        snprintf(id, sizeof id, "%s", tensord_group_id(group));
        TD_CLEANUP(td_args_cleanup) tensord_args *input = tensord_args_new();
        if (members->inputs[rank])
            tensord_args_stored(input, NULL, members->inputs[rank]);
        tensord_collective collective = members->collective;
        collective.splits = members->splits[rank];
        all->futures[all->count++] = tensord_group_collective_async(
            group, &collective, input, options,
            tensord_collective_has_result(&collective, rank) ? result++ : NULL);
    }
    return TD_OK;
}

static bool results_share_a_worker(const td_job *job)
{
    for (size_t i = 0; i < job->promised_count; i++) {
        for (size_t k = 0; k < i; k++) {
            if (strcmp(tensord_ref_worker(job->promised[i]),
                       tensord_ref_worker(job->promised[k])) == 0)
                return true;
        }
    }
    return false;
}

/* Names are bound only now, so that a failure could not cost one its old value. */
static td_status name_results(td_job *job, requests *all, td_error *err)
{
    bool listed = job->options.name_count > 1, numbered = !listed && results_share_a_worker(job);
    requests_clear(all);
    for (size_t i = 0; i < job->promised_count; i++) {
        TD_AUTO_FREE char *name = numbered ? td_format("%s.%zu", job->names[0], i)
                                           : td_strdup(job->names[listed ? i : 0]);
        tensord_options options = job->options;
        options.names = (const char *const[]){name};
        options.name_count = 1;
        tensord_ref *unnamed = job->promised[i];
        td_job_hold(job, unnamed);
        td_session_own(job->session, unnamed);
        all->futures[all->count++] =
            tensord_fork_async(job->session->client, unnamed, &options, &job->promised[i]);
    }
    return wait_for_all(job, all, err);
}

static void give_up_results(td_job *job)
{
    for (size_t i = 0; i < job->promised_count && job->promised[i]; i++) {
        tensord_ref_set_owning(job->promised[i], true);
        td_session_own(job->session, job->promised[i]);
    }
}

td_status td_members_run(td_job *job, const td_members *members, td_error *err)
{
    size_t results = 0, names = job->options.name_count;
    for (size_t rank = 0; rank < members->count; rank++)
        results += tensord_collective_has_result(&members->collective, rank);
    if (names > 1 && names != results)
        return td_fail(err, TD_INVALID, "there are %zu names for %zu results", names, results);
    TD_TRY(td_job_promise(job, results, err));

    tensord_options options = job->options;
    if (names) {
        options.name_count = 0;
        options.ttl = 0;
        options.flags &= ~(uint64_t)TENSORD_DETACHED;
    }
    TD_CLEANUP(requests_clear) requests all = {0};
    if (start_members(job, members, &options, &all, err) != TD_OK ||
        wait_for_all(job, &all, err) != TD_OK) {
        give_up_results(job);
        return err->status;
    }
    if (names)
        TD_TRY(name_results(job, &all, err));
    for (size_t i = 0; !job->bound && i < all.count; i++) {
        const tensord_value *ref = tensord_value_item(tensord_future_result(all.futures[i]), 0);
        if (ref)
            td_job_print(job, ref);
    }
    return TD_OK;
}
