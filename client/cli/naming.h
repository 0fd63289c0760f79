/* Picking and renaming tensors between a file and a worker. */
#pragma once

#include "client/cli/job.h"

/* Whether `name` is the pattern itself, or matches it as a shell glob. */
bool td_name_matches(const char *pattern, const char *name);

/* The name after --strip-prefix and --prefix. Free it. */
char *td_name_rewrite(const td_job *job, const char *name);
