#include "client/cli/arguments.h"
#include "client/cli/listing.h"
#include "common/memory.h"

static td_status run(td_job *job, td_error *err)
{
    tensord_ref *ref = NULL;
    TD_CLEANUP(td_result_cleanup) tensord_value *page = NULL;
    TD_TRY(td_argument_reference(job, td_job_argument(job, 0), &ref, err));
    TD_TRY(td_listing_describe(job, ref, &page, err));
    TD_CLEANUP(td_grid_cleanup)
    td_grid *grid =
        td_grid_new(td_reference_lister.columns, job->json ? TD_GRID_JSON_OBJECT : TD_GRID_TABLE);
    td_reference_lister.add_row(grid, tensord_ref_worker(ref), td_listing_first(page));
    td_grid_print(grid);
    return TD_OK;
}

const td_command td_command_info = {
    .name = "info",
    .usage = "REF",
    .summary = "show a reference's dtype, shape, device, holders and age",
    .examples = "tensorctl info w0:weight",
    .least = 1,
    .most = 1,
    .traits = TD_RUNS_ALONE,
    .run = run,
};
