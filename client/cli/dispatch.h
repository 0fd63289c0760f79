/* Starts a job: turns its flags and the session's defaults into the library's options, and runs
 * its command. */
#pragma once

#include "client/cli/job.h"

td_status td_job_begin(td_job *job, td_error *err);
