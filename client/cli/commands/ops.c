#include <string.h>

#include "client/cli/listing.h"
#include "common/memory.h"
#include "common/text.h"

static const td_grid_column columns[] = {
    {"name", "NAME"},
    {"group", "GROUP"},
    {"summary", "SUMMARY"},
    {NULL},
};

static void describe(const tensord_value *op, const char *worker)
{
    const char *signatures = td_field_text(op, "signatures");
    const char *language = td_field_text(op, "language");
    size_t length = strlen(signatures);
    TD_AUTO_FREE char *text = td_format(
        "%s%s%s\n%s\n\n", signatures[0] == '(' ? td_field_text(op, "name") : "", signatures,
        length && signatures[length - 1] == '\n' ? "" : "\n", td_field_text(op, "summary"));
    td_print_visible(stdout, text, true);
    if (*language)
        printf("language: %s\nworker: %s\n", language, worker);
    else
        printf("devices: %s\ndifferentiable: %s\n", td_field_text(op, "devices"),
               tensord_value_boolean(tensord_value_find(op, "differentiable")) ? "yes" : "no");
}

/* Every worker has the same ops, but functions of its own. */
static void add_rows(td_grid *grid, const tensord_value *page, const char *worker, bool with_ops)
{
    const tensord_value *items = tensord_value_find(page, "items");
    for (size_t i = 0; i < tensord_value_count(items); i++) {
        const tensord_value *item = tensord_value_item(items, i);
        const char *language = td_field_text(item, "language");
        if (!*language && !with_ops)
            continue;
        TD_AUTO_FREE char *place = td_format("Functions (%s on %s)", language, worker);
        td_grid_row(grid);
        td_grid_fields(grid, item, "group");
        td_grid_text(grid, "group", *language ? place : td_field_text(item, "group"));
        td_grid_text(grid, "worker", *language ? worker : NULL);
    }
}

/* It passes over workers that are down. A name is looked for until one has it. */
static td_status run(td_job *job, td_error *err)
{
    const char *name = td_job_argument(job, 0);
    tensord_client *client = job->session->client;
    tensord_options options = td_job_plain_options(job);
    td_grid_style json = name ? TD_GRID_JSON_OBJECT : TD_GRID_JSON_LIST;
    TD_CLEANUP(td_grid_cleanup)
    td_grid *grid = td_grid_new(columns, job->json ? json : TD_GRID_TABLE);
    td_error_set(err, TD_UNREACHABLE, "the cluster has no workers");
    bool answered = false;
    for (size_t i = 0; i < tensord_worker_count(client) && !(answered && name); i++) {
        const char *worker = tensord_worker_name(client, i);
        tensord_future *future = tensord_list_ops_async(client, worker, name, &options);
        TD_CLEANUP(td_result_cleanup) tensord_value *page = NULL;
        td_error failure;
        td_status status = td_session_finish(job->session, future, &page, &failure);
        bool is_missing = status == TD_UNREACHABLE || status == TD_NOT_FOUND;
        if (status != TD_OK && (!is_missing || err->status == TD_UNREACHABLE))
            *err = failure;
        if (is_missing)
            continue;
        TD_TRY(status);
        if (name && !job->json)
            describe(td_listing_first(page), worker);
        add_rows(grid, page, worker, !answered);
        answered = true;
    }
    if (answered && (!name || job->json))
        td_grid_print(grid);
    return answered ? TD_OK : err->status;
}

const td_command td_command_ops = {
    .name = "ops",
    .usage = "[OP]",
    .summary = "list the ops and the workers' functions, or show one",
    .examples = "tensorctl ops\n"
                "tensorctl ops cross_entropy",
    .most = 1,
    .traits = TD_RUNS_ALONE,
    .run = run,
};
