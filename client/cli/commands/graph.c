#include "client/cli/arguments.h"
#include "client/cli/graph/walk.h"
#include "client/cli/output.h"
#include "common/memory.h"

enum {
    DEFAULT_LIMIT = 1000
};

static void json_visit(td_walk *walk, td_vertex *vertex, const tensord_value *node)
{
    fputs(walk->count ? ", " : "{\"nodes\": [", walk->out);
    td_value_print(walk->out, TD_PRINT_JSON, node);
}

static void json_end(td_walk *walk)
{
    fprintf(walk->out, "], \"complete\": %s}\n", td_walk_is_complete(walk) ? "true" : "false");
}

static td_status read_limit(const td_job *job, size_t *limit, td_error *err)
{
    const char *text = td_job_flag(job, TD_FLAG_LIMIT);
    *limit = text ? SIZE_MAX : DEFAULT_LIMIT;
    if (!text || strcmp(text, "0") == 0)
        return TD_OK;
    return td_count_parse("--limit", text, UINT32_MAX, limit, err);
}

static td_status run(td_job *job, td_error *err)
{
    bool dot = td_job_flag(job, TD_FLAG_DOT);
    if (dot && td_job_flag(job, TD_FLAG_JSON))
        return td_fail(err, TD_INVALID, "give --dot or --json, not both");
    tensord_ref *root = NULL;
    TD_TRY(td_argument_reference(job, td_job_argument(job, 0), &root, err));
    TD_CLEANUP(td_walk_clear) td_walk walk = {.out = stdout};
    walk.visit = dot ? td_dot_visit : job->json ? json_visit : td_tree_visit;
    TD_TRY(read_limit(job, &walk.limit, err));
    TD_TRY(td_walk_run(&walk, job, root, err));
    (dot ? td_dot_end : job->json ? json_end : td_tree_end)(&walk);
    TD_TRY(td_session_flush(job->session, err));
    if (walk.count < HASH_COUNT(walk.vertices))
        fprintf(stderr, "tensorctl: the graph goes on past these %zu nodes; --limit 0 shows all\n",
                walk.count);
    if (walk.truncated)
        td_print_error("a node has too many inputs or links to show them all");
    return TD_OK;
}

const td_command td_command_graph = {
    .name = "graph",
    .usage = "REF",
    .summary = "show the autograd graph behind a tensor, across workers",
    .details = "It prints a tree, in which a node's links appear once. A recv node leads to\n"
               "its send node, which has the same message id. REF may also be a node's id.",
    .examples = "tensorctl graph \"$loss\"\n"
                "tensorctl graph \"$loss\" --dot | dot -Tsvg > graph.svg",
    .least = 1,
    .most = 1,
    .flags = TD_WITH(DOT) | TD_WITH(LIMIT),
    .traits = TD_NEEDS_CONTEXT | TD_RUNS_ALONE,
    .run = run,
};
