/* send, recv and barrier, by which separate scripts work together. Messages travel in a standing
 * group of all the cluster file's workers. */
#include <errno.h>
#include <stdio.h>

#include "client/cli/arguments.h"
#include "client/cli/members.h"
#include "common/memory.h"

enum {
    MOST_AT_BARRIER = 4096
};

static td_status find_rank(const td_job *job, const char *worker, size_t *rank, td_error *err)
{
    tensord_error error;
    return td_error_import(tensord_worker_find(job->session->client, worker, rank, &error), &error,
                           err);
}

static td_status join_cluster(const td_job *job, const char *worker, tensord_group **group,
                              td_error *err)
{
    tensord_client *client = job->session->client;
    size_t rank = 0, count = tensord_worker_count(client);
    TD_TRY(find_rank(job, worker, &rank, err));
    TD_AUTO_FREE const char **workers = TD_NEW_ARRAY(const char *, count);
    for (size_t i = 0; i < count; i++)
        workers[i] = tensord_worker_name(client, i);
    tensord_error error;
    return td_error_import(
        tensord_group_new(client, "cluster", workers, count, rank, group, &error), &error, err);
}

static td_status read_tag(const td_job *job, int64_t *tag, td_error *err)
{
    const char *text = td_job_flag(job, TD_FLAG_TAG);
    if (!text)
        return TD_OK;
    char *end = NULL;
    errno = 0;
    *tag = strtoll(text, &end, 10);
    if (end == text || *end || errno)
        return td_fail(err, TD_INVALID, "--tag takes a whole number, not '%.100s'", text);
    return TD_OK;
}

static td_status run_send(td_job *job, td_error *err)
{
    tensord_ref *ref = NULL;
    size_t destination = 0;
    int64_t tag = 0;
    TD_CLEANUP(td_group_cleanup) tensord_group *group = NULL;
    TD_TRY(td_argument_reference(job, td_job_argument(job, 0), &ref, err));
    TD_TRY(find_rank(job, td_job_argument(job, 1), &destination, err));
    TD_TRY(read_tag(job, &tag, err));
    TD_TRY(join_cluster(job, tensord_ref_worker(ref), &group, err));
    TD_CLEANUP(td_args_cleanup) tensord_args *values = tensord_args_new();
    tensord_args_stored(values, NULL, ref);
    return td_job_start(job, tensord_ref_worker(ref), "send",
                        tensord_group_send_async(group, destination, tag, values, &job->options));
}

static td_status run_recv(td_job *job, td_error *err)
{
    size_t source = TENSORD_ANY_SOURCE;
    int64_t tag = 0;
    TD_CLEANUP(td_group_cleanup) tensord_group *group = NULL;
    TD_CLEANUP(td_result_cleanup) tensord_value *result = NULL;
    if (td_job_argument(job, 1))
        TD_TRY(find_rank(job, td_job_argument(job, 1), &source, err));
    TD_TRY(read_tag(job, &tag, err));
    TD_TRY(join_cluster(job, td_job_argument(job, 0), &group, err));
    TD_TRY(td_job_promise(job, 1, err));
    TD_TRY(td_session_finish(
        job->session, tensord_group_recv_async(group, source, tag, &job->options), &result, err));
    if (tensord_value_count(result) < 2)
        return td_fail(err, TD_FAILED, "recv: the message has no value");
    job->promised[0] = tensord_ref_retain(tensord_value_ref(tensord_value_item(result, 1)));
    for (size_t i = 1; !job->bound && i < tensord_value_count(result); i++)
        td_job_print(job, tensord_value_item(result, i));
    const char *sender = tensord_worker_name(
        job->session->client, (size_t)tensord_value_integer(tensord_value_item(result, 0)));
    if (!job->bound && source == TENSORD_ANY_SOURCE && sender)
        printf(job->json ? "\"%s\"\n" : "%s\n", sender);
    return TD_OK;
}

static td_status run_barrier(td_job *job, td_error *err)
{
    tensord_client *client = job->session->client;
    const char *worker =
        job->line.count > 2 ? td_job_argument(job, 2) : tensord_worker_name(client, 0);
    size_t count = 0;
    TD_TRY(td_count_parse("the count", td_job_argument(job, 1), MOST_AT_BARRIER, &count, err));
    return td_job_start(
        job, worker, "barrier",
        tensord_barrier_async(client, worker, td_job_argument(job, 0), count, &job->options));
}

const td_command td_command_send = {
    .name = "send",
    .usage = "REF WORKER",
    .summary = "send a tensor to a worker, for a recv there",
    .details = "It returns once a recv has taken the tensor.",
    .examples = "tensorctl send w0:activations w1 --tag 7",
    .least = 2,
    .most = 2,
    .flags = TD_WITH(TAG) | TD_WITH(NO_GRAD),
    .traits = TD_USES_CONTEXT | TD_RUNS_ALONE,
    .run = run_send,
};

const td_command td_command_recv = {
    .name = "recv",
    .usage = "WORKER [SOURCE]",
    .summary = "wait on a worker for a tensor that is sent to it",
    .details = "It prints a reference to the tensor. Without SOURCE it takes any worker's,\n"
               "and prints that worker's name on a second line.",
    .examples = "x=$(tensorctl recv w1 w0 --tag 7)\n"
                "tensorctl recv w1 --name task",
    .least = 1,
    .most = 2,
    .flags = TD_KEEP_FLAGS | TD_WITH(TAG) | TD_WITH(NO_GRAD),
    .traits = TD_GIVES_REFERENCES | TD_USES_CONTEXT | TD_RUNS_ALONE,
    .run = run_recv,
};

const td_command td_command_barrier = {
    .name = "barrier",
    .usage = "NAME COUNT [WORKER]",
    .summary = "wait until COUNT scripts have come to a barrier",
    .details = "They meet at WORKER, by default the cluster file's first. The name can be used\n"
               "again at once.",
    .examples = "tensorctl barrier loaded 3 --timeout 600",
    .least = 2,
    .most = 3,
    .traits = TD_RUNS_ALONE,
    .run = run_barrier,
};
