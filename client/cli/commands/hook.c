/* hook add, hook remove, hook ls and retain-grad. */
#include <string.h>

#include "client/cli/arguments.h"
#include "client/cli/listing.h"
#include "client/cli/script.h"
#include "common/memory.h"

static bool is_script(const char *word)
{
    const char *extension = strrchr(word, '.');
    return strcmp(word, "-") == 0 || (extension && strcmp(extension, ".lua") == 0);
}

static td_status add(td_job *job, td_error *err)
{
    bool pre = td_job_flag(job, TD_FLAG_PRE), post = td_job_flag(job, TD_FLAG_POST);
    if (pre && post)
        return td_fail(err, TD_INVALID, "give --pre or --post, not both");
    tensord_ref *target = NULL;
    TD_TRY(td_argument_reference(job, td_job_argument(job, 0), &target, err));
    const char *word = td_job_argument(job, 1);
    TD_AUTO_FREE char *function = is_script(word) ? td_script_name(word) : td_strdup(word);
    TD_AUTO_FREE char *source = NULL;
    if (is_script(word))
        TD_TRY(td_script_read(job, word, &source, err));
    TD_CLEANUP(td_args_cleanup) tensord_args *args = tensord_args_new();
    TD_TRY(td_arguments_add(job, args, 2, err));
    tensord_hook_kind kind = pre    ? TENSORD_HOOK_PRE
                             : post ? TENSORD_HOOK_POST
                                    : TENSORD_HOOK_TENSOR;
    return td_job_start(job, tensord_ref_worker(target), "hook add",
                        tensord_hook_add_async(job->session->client, target, kind, function, source,
                                               args, &job->options));
}

static td_status remove_hooks(td_job *job, td_error *err)
{
    for (size_t i = 0; i < job->line.count; i++) {
        const char *id = NULL;
        TD_TRY(td_argument_text(job, td_job_argument(job, i), &id, err));
        TD_TRY(td_session_finish(job->session,
                                 tensord_hook_remove_async(job->session->client, id, &job->options),
                                 NULL, err));
    }
    return TD_OK;
}

static void add_row(void *grid, const char *worker, const tensord_value *item)
{
    td_grid_row(grid);
    td_grid_fields(grid, item, NULL);
}

static td_status list(td_job *job, td_error *err)
{
    static const td_grid_column columns[] = {
        {"id", "ID"},     {"kind", "KIND"},         {"variable", "VARIABLE"},   {"node", "NODE"},
        {"name", "NAME"}, {"function", "FUNCTION"}, {"arguments", "ARGUMENTS"}, {NULL},
    };
    static const td_lister lister = {NULL, add_row, columns, tensord_list_hooks_async};
    const char *word = td_job_argument(job, 0);
    tensord_ref *target = NULL;
    if (word && (strchr(word, ':') || td_argument_is_bound(job, word)))
        TD_TRY(td_argument_reference(job, word, &target, err));
    return td_listing_print(job, &lister, target ? tensord_ref_worker(target) : word, err);
}

static td_status retain(td_job *job, td_error *err)
{
    TD_TRY(td_arguments_references(job, 0, false, err));
    for (size_t i = 0; i < job->ref_count; i++)
        TD_TRY(td_session_finish(
            job->session,
            tensord_retain_grad_async(job->session->client, job->refs[i], &job->options), NULL,
            err));
    return TD_OK;
}

const td_command td_command_hook_add = {
    .name = "hook add",
    .usage = "REF OP ARG...",
    .summary = "hook an op or a function to a gradient",
    .details = "OP is an op, a function of the worker, or a FILE.lua (- for standard input). It\n"
               "gets the gradient before the ARGs, and what it returns replaces the gradient.\n"
               "A hook on a leaf fires in every context. With --pre or --post it is on REF's\n"
               "node, and REF may be a node's id.",
    .examples = "tensorctl hook add w0:weight clamp min=-1 max=1\n"
                "tensorctl hook add \"$h\" show.lua --post",
    .least = 2,
    .most = TD_ANY_NUMBER,
    .flags = TD_WITH(PRE) | TD_WITH(POST) | TD_TABLE_FLAGS,
    .traits = TD_GIVES_VALUES | TD_USES_CONTEXT | TD_RUNS_ALONE,
    .run = add,
};

const td_command td_command_hook_remove = {
    .name = "hook remove",
    .usage = "HOOK...",
    .summary = "remove hooks, by their ids",
    .examples = "tensorctl hook remove \"$hook\"",
    .least = 1,
    .most = TD_ANY_NUMBER,
    .flags = TD_WITH(MISSING_OK),
    .traits = TD_RUNS_ALONE,
    .run = remove_hooks,
};

const td_command td_command_hook_ls = {
    .name = "hook ls",
    .usage = "[WORKER|REF]",
    .summary = "list all hooks, or those of a worker or a tensor",
    .examples = "tensorctl hook ls\n"
                "tensorctl hook ls w0:weight",
    .most = 1,
    .traits = TD_USES_CONTEXT | TD_RUNS_ALONE,
    .run = list,
};

const td_command td_command_retain_grad = {
    .name = "retain-grad",
    .usage = "REF...",
    .summary = "keep the gradients of results that are no leaves",
    .examples = "tensorctl retain-grad \"$h\" && tensorctl backward \"$loss\"",
    .least = 1,
    .most = TD_ANY_NUMBER,
    .traits = TD_NEEDS_CONTEXT | TD_RUNS_ALONE,
    .run = retain,
};
