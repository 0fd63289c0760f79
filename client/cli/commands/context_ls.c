#include "client/cli/listing.h"

static void add_context(void *grid, const char *worker, const tensord_value *item)
{
    td_grid_row(grid);
    td_grid_fields(grid, item, NULL);
    td_grid_text(grid, "home", worker);
}

static td_status run(td_job *job, td_error *err)
{
    static const td_grid_column columns[] = {
        {"id", "ID"},
        {"members", "MEMBERS"},
        {"age", "AGE", TD_CELL_DURATION},
        {"attached", "ATTACHED"},
        {NULL},
    };
    static const td_lister lister = {tensord_list_contexts_async, add_context, columns};
    return td_listing_print(job, &lister, td_job_argument(job, 0), err);
}

const td_command td_command_context_ls = {
    .name = "context ls",
    .usage = "[WORKER]",
    .summary = "list the open contexts",
    .details = "An attached context ends with the client that opened it.",
    .examples = "tensorctl context ls",
    .most = 1,
    .traits = TD_RUNS_ALONE,
    .run = run,
};
