/* The forms of arguments: literals, strings, references, lists, files, keywords and `%NAME`. */
#pragma once

#include "client/cli/job.h"
#include "common/memory.h"

/* The VALUE of a word "KEY=VALUE", or NULL for any other word. */
const char *td_keyword_value(const char *word);

/* Its KEY, or NULL for any other word. Free it. */
char *td_keyword_name(const char *word);

/* Whether the word is a batch's `%NAME`. */
bool td_argument_is_bound(const td_job *job, const char *word);

/* Appends a value of any form. `key` may be NULL. */
td_status td_argument_add(td_job *job, tensord_args *args, const char *key, const char *word,
                          td_error *err);

/* Appends the job's arguments from `first` on, each with its keyword if it has one. */
td_status td_arguments_add(td_job *job, tensord_args *args, size_t first, td_error *err);

/* A reference, which the job holds. */
td_status td_argument_reference(td_job *job, const char *word, tensord_ref **ref, td_error *err);

/* Appends to the job's `refs` the references, single or in lists, among its arguments from `first`
 * on. With `keywords`, it passes over those that have one. There must be a reference. */
td_status td_arguments_references(td_job *job, size_t first, bool keywords, td_error *err);

/* The word itself, or the text that it names in a batch. */
td_status td_argument_text(const td_job *job, const char *word, const char **text, td_error *err);

/* A number, written out or named in a batch. */
td_status td_argument_number(const td_job *job, const char *word, double *number, td_error *err);

/* The context that the job's options or the session give, or NULL. */
td_status td_job_context(const td_job *job, const char **context, td_error *err);

TD_DEFINE_CLEANUP(td_args_cleanup, tensord_args *, tensord_args_free)
