/* Turns a job's options, and the session's defaults, into the library's. */
#pragma once

#include "client/cli/job.h"
#include "client/formats/print.h"

/* Fills the job's `options`, `timeout`, `json` and `destination`. */
td_status td_job_apply_settings(td_job *job, td_error *err);

/* The context that the job's options or the session give, or NULL. */
td_status td_job_context(const td_job *job, const char **context, td_error *err);

td_print_style td_job_style(const td_job *job);

/* Options with the job's timeout and nothing else, for the requests that support its work. */
tensord_options td_job_plain_options(const td_job *job);
