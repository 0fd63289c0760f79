#include <string.h>

#include "client/cli/listing.h"
#include "client/cli/settings.h"
#include "common/memory.h"

static const td_grid_column columns[] = {
    {"name", "NAME"},
    {"group", "GROUP"},
    {"summary", "SUMMARY"},
    {NULL},
};

/* Any worker that is up will do. */
static td_status ask(td_job *job, const char *name, tensord_value **page, td_error *err)
{
    tensord_client *client = job->session->client;
    tensord_options options = td_job_plain_options(job);
    td_status status = td_fail(err, TD_NOT_FOUND, "the cluster has no workers");
    for (size_t i = 0; i < tensord_worker_count(client); i++) {
        const char *worker = tensord_worker_name(client, i);
        tensord_future *future = tensord_list_ops_async(client, worker, name, &options);
        status = td_session_finish(job->session, future, page, err);
        if (status != TD_UNREACHABLE)
            break;
    }
    return status;
}

static void describe(const tensord_value *op)
{
    const char *signatures = td_field_text(op, "signatures");
    size_t length = strlen(signatures);
    printf("%s%s", signatures, length && signatures[length - 1] == '\n' ? "" : "\n");
    printf("\n%s\n\ndevices: %s\ndifferentiable: %s\n", td_field_text(op, "summary"),
           td_field_text(op, "devices"),
           tensord_value_boolean(tensord_value_find(op, "differentiable")) ? "yes" : "no");
}

static td_status run(td_job *job, td_error *err)
{
    const char *name = td_job_argument(job, 0);
    TD_CLEANUP(td_result_cleanup) tensord_value *page = NULL;
    TD_TRY(ask(job, name, &page, err));
    if (name && !job->json) {
        describe(td_listing_first(page));
        return TD_OK;
    }
    td_grid_style json = name ? TD_GRID_JSON_OBJECT : TD_GRID_JSON_LIST;
    TD_CLEANUP(td_grid_cleanup)
    td_grid *grid = td_grid_new(columns, job->json ? json : TD_GRID_TABLE);
    const tensord_value *items = tensord_value_find(page, "items");
    for (size_t i = 0; i < tensord_value_count(items); i++) {
        td_grid_row(grid);
        td_grid_fields(grid, tensord_value_item(items, i), NULL);
    }
    td_grid_print(grid);
    return TD_OK;
}

const td_command td_command_ops = {
    .name = "ops",
    .usage = "[NAME]",
    .summary = "list the ops, or show one's signature and devices",
    .examples = "tensorctl ops\n"
                "tensorctl ops cross_entropy",
    .most = 1,
    .traits = TD_RUNS_ALONE,
    .run = run,
};
