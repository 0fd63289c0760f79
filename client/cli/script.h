/* The Lua files of `run` and `define`. */
#pragma once

#include "client/cli/job.h"

/* Reads a file, or standard input for "-", as UTF-8. Free `*source`. */
td_status td_script_read(td_job *job, const char *path, char **source, td_error *err);

/* For messages: the file's name, with '_' for what a function's name cannot have. Free it. */
char *td_script_name(const char *path);
