/* node show, node set and prioritize. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "client/cli/arguments.h"
#include "client/cli/output.h"
#include "common/memory.h"

static td_status show(td_job *job, td_error *err)
{
    tensord_ref *target = NULL;
    TD_TRY(td_argument_reference(job, td_job_argument(job, 0), &target, err));
    TD_CLEANUP(td_result_cleanup) tensord_value *page = NULL;
    TD_TRY(td_session_finish(
        job->session,
        tensord_describe_nodes_async(job->session->client, &target, 1, 1, 0, &job->options), &page,
        err));
    const tensord_value *node = tensord_value_item(page, 0);
    if (job->json) {
        td_value_print(stdout, TD_PRINT_JSON, node);
        putchar('\n');
        return TD_OK;
    }
    for (size_t i = 0; i < tensord_value_count(node); i++) {
        const tensord_value *field = tensord_value_item(node, i);
        printf("%-15s ", tensord_value_key(field));
        td_value_print(stdout, TD_PRINT_TERMINAL, field);
        putchar('\n');
    }
    return TD_OK;
}

static td_status read_sequence(const char *text, int64_t *number, td_error *err)
{
    char *end = NULL;
    errno = 0;
    *number = strtoll(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno)
        return td_fail(err, TD_INVALID, "--sequence-nr must be from 0 to %" PRId64 ", not '%.100s'",
                       INT64_MAX, text);
    return TD_OK;
}

static td_status set(td_job *job, td_error *err)
{
    tensord_ref *target = NULL;
    TD_TRY(td_argument_reference(job, td_job_argument(job, 0), &target, err));
    const char *sequence = td_job_flag(job, TD_FLAG_SEQUENCE_NR);
    int64_t number = 0;
    if (sequence)
        TD_TRY(read_sequence(sequence, &number, err));
    else if (job->line.count == 1)
        return td_fail(err, TD_INVALID, "node set needs --sequence-nr, or metadata as KEY=TEXT");
    TD_CLEANUP(td_args_cleanup) tensord_args *metadata = tensord_args_new();
    for (size_t i = 1; i < job->line.count; i++) {
        const char *word = td_job_argument(job, i), *equals = strchr(word, '=');
        if (!equals || equals == word)
            return td_fail(err, TD_INVALID, "metadata is KEY=TEXT, not '%.100s'", word);
        TD_AUTO_FREE char *key = td_format("%.*s", (int)(equals - word), word);
        if (equals[1])
            tensord_args_text(metadata, key, equals + 1);
        else
            tensord_args_null(metadata, key);
    }
    return td_job_start(job, tensord_ref_worker(target), "node set",
                        tensord_set_node_async(job->session->client, target,
                                               sequence ? &number : NULL, metadata, &job->options));
}

static td_status prioritize(td_job *job, td_error *err)
{
    tensord_ref *target = NULL;
    TD_TRY(td_argument_reference(job, td_job_argument(job, 0), &target, err));
    job->silent = true;
    return td_job_start(job, tensord_ref_worker(target), "prioritize",
                        tensord_prioritize_async(job->session->client, target, &job->options));
}

const td_command td_command_node_show = {
    .name = "node show",
    .usage = "NODE",
    .summary = "show one node of the graph",
    .details = "NODE is an id from 'graph', or a reference, which stands for its node.",
    .examples = "tensorctl node show \"$loss\" --json",
    .least = 1,
    .most = 1,
    .traits = TD_NEEDS_CONTEXT | TD_RUNS_ALONE,
    .run = show,
};

const td_command td_command_node_set = {
    .name = "node set",
    .usage = "NODE KEY=TEXT...",
    .summary = "set a node's metadata or sequence number",
    .details = "Of the nodes that are ready, the one with the highest number runs first.\n"
               "KEY= removes that key from the metadata.",
    .examples = "tensorctl node set \"$h\" layer=first\n"
                "tensorctl node set \"$h\" --sequence-nr 1000000000",
    .least = 1,
    .most = TD_ANY_NUMBER,
    .flags = TD_WITH(SEQUENCE_NR),
    .traits = TD_NEEDS_CONTEXT | TD_RUNS_ALONE,
    .run = set,
};

const td_command td_command_prioritize = {
    .name = "prioritize",
    .usage = "REF",
    .summary = "send the gradients behind a tensor before other work",
    .details = "On REF's worker, it raises the sequence numbers of the recv nodes and\n"
               "collectives behind REF, and of the nodes on the way to them. Their transfers\n"
               "then overlap with the local branches.",
    .examples = "tensorctl prioritize \"$loss\"",
    .least = 1,
    .most = 1,
    .traits = TD_NEEDS_CONTEXT | TD_RUNS_ALONE,
    .run = prioritize,
};
