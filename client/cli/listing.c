#include "client/cli/listing.h"

#include "common/memory.h"

const char *td_field_text(const tensord_value *map, const char *key)
{
    const char *text = tensord_value_text(tensord_value_find(map, key));
    return text ? text : "";
}

const char *td_item_text(const tensord_value *list, size_t index)
{
    const char *text = tensord_value_text(tensord_value_item(list, index));
    return text ? text : "";
}

static tensord_future *ask_for_references(tensord_client *client, const char *worker,
                                          const char *after, const tensord_options *options)
{
    return tensord_list_references_async(client, worker, NULL, after, options);
}

static void add_reference(void *grid, const char *worker, const tensord_value *item)
{
    TD_AUTO_FREE char *ref = td_format("%s:%s", worker, td_field_text(item, "key"));
    td_grid_row(grid);
    td_grid_text(grid, "ref", ref);
    td_grid_text(grid, "worker", worker);
    td_grid_fields(grid, item, NULL);
}

static const td_grid_column reference_columns[] = {
    {"ref", "REF"},
    {"dtype", "DTYPE"},
    {"shape", "SHAPE"},
    {"device", "DEVICE"},
    {"holders", "HOLDERS"},
    {"age", "AGE", TD_CELL_DURATION},
    {"leaf", "LEAF"},
    {"ttl", "TTL", TD_CELL_DURATION},
    {"state", "STATE"},
    {"context", "CONTEXT"},
    {NULL},
};

const td_lister td_reference_lister = {ask_for_references, add_reference, reference_columns};

td_status td_listing_walk(td_job *job, const td_lister *lister, const char *worker,
                          void (*visit)(void *user, const char *worker, const tensord_value *item),
                          void *user, td_error *err)
{
    tensord_options options = td_job_plain_options(job);
    TD_CLEANUP(td_result_cleanup) tensord_value *page = NULL;
    const char *after = NULL;
    do {
        tensord_client *client = job->session->client;
        tensord_future *future =
            lister->ask ? lister->ask(client, worker, after, &options)
                        : lister->ask_about(client, worker, job->ref_count ? job->refs[0] : NULL,
                                            after, &job->options);
        tensord_value_free(TD_TAKE(page));
        TD_TRY(td_session_finish(job->session, future, &page, err));
        const tensord_value *items = tensord_value_find(page, "items");
        for (size_t i = 0; i < tensord_value_count(items); i++)
            visit(user, worker, tensord_value_item(items, i));
        after = tensord_value_text(tensord_value_find(page, "next"));
    } while (after);
    return TD_OK;
}

td_status td_listing_print(td_job *job, const td_lister *lister, const char *worker, td_error *err)
{
    size_t first = 0;
    size_t end = 0;
    TD_TRY(td_session_workers(job->session, worker, &first, &end, err));
    TD_CLEANUP(td_grid_cleanup)
    td_grid *grid = td_grid_new(lister->columns, job->json ? TD_GRID_JSON_LIST : TD_GRID_TABLE);
    size_t failures = 0;
    for (size_t i = first; i < end; i++) {
        td_error later;
        const char *name = tensord_worker_name(job->session->client, i);
        if (td_listing_walk(job, lister, name, lister->add_row, grid, failures ? &later : err) !=
            TD_OK)
            failures++;
        TD_TRY(td_check_interrupt(err));
    }
    if (failures < end - first)
        td_grid_print(grid);
    return failures ? err->status : TD_OK;
}

const tensord_value *td_listing_first(const tensord_value *page)
{
    return tensord_value_item(tensord_value_find(page, "items"), 0);
}

td_status td_listing_describe(td_job *job, const tensord_ref *ref, tensord_value **page,
                              td_error *err)
{
    tensord_options options = td_job_plain_options(job);
    tensord_future *future = tensord_list_references_async(
        job->session->client, tensord_ref_worker(ref), tensord_ref_key(ref), NULL, &options);
    return td_session_finish(job->session, future, page, err);
}
