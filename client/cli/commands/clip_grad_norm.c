#include <string.h>

#include "client/cli/arguments.h"
#include "common/memory.h"
#include "common/suggest.h"

enum {
    MAX_NORM,
    NORM_TYPE,
    ERROR_IF_NONFINITE,
    SETTINGS
};

static const char *const keys[SETTINGS] = {"max_norm", "norm_type", "error_if_nonfinite"};

static td_status read_setting(const td_job *job, const char *word, double *values, bool *given,
                              td_error *err)
{
    TD_AUTO_FREE char *key = td_keyword_name(word);
    td_suggestion suggestion = {.typed = key};
    for (size_t i = 0; i < SETTINGS; i++) {
        td_suggestion_offer(&suggestion, keys[i]);
        if (strcmp(key, keys[i]) != 0)
            continue;
        given[i] = true;
        if (td_argument_number(job, td_keyword_value(word), &values[i], err) != TD_OK)
            return td_error_prefix(err, "clip-grad-norm: %s", key);
        return TD_OK;
    }
    return td_fail(err, TD_INVALID, "clip-grad-norm: unknown setting '%.100s'%s", key,
                   td_suggestion_hint(&suggestion));
}

static td_status run(td_job *job, td_error *err)
{
    double values[SETTINGS] = {[NORM_TYPE] = 2};
    bool given[SETTINGS] = {false};
    for (size_t i = 0; i < job->line.count; i++) {
        if (td_keyword_value(td_job_argument(job, i)))
            TD_TRY(read_setting(job, td_job_argument(job, i), values, given, err));
    }
    if (!given[MAX_NORM])
        return td_fail(err, TD_INVALID, "clip-grad-norm needs max_norm=NUMBER");
    if (values[ERROR_IF_NONFINITE] != 0)
        job->options.flags |= TENSORD_ERROR_IF_NONFINITE;
    TD_TRY(td_arguments_references(job, 0, true, err));
    return td_job_start(job, tensord_ref_worker(job->refs[0]), "clip-grad-norm",
                        tensord_clip_gradients_async(job->session->client, job->refs,
                                                     job->ref_count, values[MAX_NORM],
                                                     values[NORM_TYPE], &job->options));
}

const td_command td_command_clip_grad_norm = {
    .name = "clip-grad-norm",
    .usage = "REF... max_norm=X [norm_type=2] [error_if_nonfinite=false]",
    .summary = "limit the joint norm of gradients, across workers",
    .details = "It scales the context's gradients of these leaves, and prints their norm as it\n"
               "was before.",
    .examples = "tensorctl clip-grad-norm w0:weight1 w1:weight2 max_norm=1.0",
    .least = 1,
    .most = TD_ANY_NUMBER,
    .traits = TD_GIVES_VALUES | TD_NEEDS_CONTEXT | TD_RUNS_ALONE,
    .run = run,
};
