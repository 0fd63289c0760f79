#include <stdio.h>

#include "client/cli/job.h"
#include "client/cli/worker_row.h"
#include "common/memory.h"

static const td_grid_column columns[] = {
    {"name", "NAME"},
    {"address", "ADDRESS"},
    {"up", "UP"},
    {"pid", "PID"},
    {"refs", "REFS"},
    {"contexts", "CONTEXTS"},
    {"uptime", "UPTIME", TD_CELL_DURATION},
    {"tensor_bytes", "TENSORS", TD_CELL_SIZE},
    {"kernels", "RUNNING"},
    {NULL},
};

static const td_grid_column device_columns[] = {
    {"worker", "WORKER"},
    {"name", "DEVICE"},
    {"memory_bytes", "MEMORY", TD_CELL_SIZE},
    {"tensor_bytes", "TENSORS", TD_CELL_SIZE},
    {"model", "MODEL"},
    {NULL},
};

/* The second table, which is made for the first GPU. JSON has them with their workers. */
static void add_devices(td_grid **grid, const char *worker, const tensord_value *status)
{
    const tensord_value *devices = tensord_value_find(status, "devices");
    for (size_t i = 0; i < tensord_value_count(devices); i++) {
        if (!*grid)
            *grid = td_grid_new(device_columns, TD_GRID_TABLE);
        td_grid_row(*grid);
        td_grid_text(*grid, "worker", worker);
        td_grid_fields(*grid, tensord_value_item(devices, i), NULL);
    }
}

static td_status add_worker(td_job *job, td_grid *grid, td_grid **devices, size_t index,
                            tensord_future *future, td_error *err)
{
    TD_CLEANUP(td_result_cleanup) tensord_value *result = NULL;
    td_status status = td_session_finish(job->session, future, &result, err);
    td_grid_row(grid);
    td_grid_text(grid, "name", tensord_worker_name(job->session->client, index));
    td_grid_text(grid, "address", tensord_worker_address(job->session->client, index));
    td_grid_boolean(grid, "up", status == TD_OK);
    td_worker_row_add(grid, result, status == TD_OK ? NULL : err->message, job->json);
    if (status == TD_OK && !job->json)
        add_devices(devices, tensord_worker_name(job->session->client, index), result);
    return status;
}

static td_status run(td_job *job, td_error *err)
{
    tensord_client *client = job->session->client;
    const char *named = td_job_argument(job, 0);
    size_t first = 0;
    size_t end = 0;
    TD_TRY(td_session_workers(job->session, named, &first, &end, err));
    tensord_options options = td_job_plain_options(job);
    TD_AUTO_FREE tensord_future **futures = TD_NEW_ARRAY(tensord_future *, end);
    for (size_t i = first; i < end; i++)
        futures[i] = tensord_worker_status_async(client, tensord_worker_name(client, i), &options);

    TD_CLEANUP(td_grid_cleanup)
    td_grid *grid = td_grid_new(columns, job->json ? TD_GRID_JSON_LIST : TD_GRID_TABLE);
    TD_CLEANUP(td_grid_cleanup) td_grid *devices = NULL;
    td_status outcome = TD_OK;
    for (size_t i = first; i < end; i++) {
        td_error problem;
        td_status status = add_worker(job, grid, &devices, i, futures[i], &problem);
        /* That a worker is down is an answer. That it refuses us is not. */
        bool answer =
            status == TD_OK || (!named && (status == TD_UNREACHABLE || status == TD_TIMEOUT));
        if (!answer && outcome == TD_OK)
            outcome = td_fail(err, status, "%s", problem.message);
    }
    TD_TRY(td_check_interrupt(err));
    td_grid_print(grid);
    if (devices) {
        putchar('\n');
        td_grid_print(devices);
    }
    return outcome;
}

const td_command td_command_status = {
    .name = "status",
    .usage = "[WORKER]",
    .summary = "show which workers are up, and what they hold and run",
    .details = "For the whole cluster it succeeds even if some are down. For one worker that is\n"
               "down, the exit code is 4.",
    .examples = "tensorctl status\n"
                "tensorctl status w0 --json",
    .most = 1,
    .traits = TD_RUNS_ALONE,
    .run = run,
};
