/* The tensors of a cache that one stage keeps between calls. They are a list under a reference that
 * ends with the first worker's connection, unless that worker drops it before. Loop thread only. */
#pragma once

#include "daemon/functions/program/run.h"

/* The key under which a call's stage leaves them. */
static inline void td_stage_cache_key(const char *call, size_t stage, char key[TD_KEY_SIZE])
{
    td_result_key(call, stage + 1, key);
}

/* Both are for a run that serves a RunStage. This one defines the stage's cached values, once the
 * inputs have been, and may start a wait. */
td_status td_stage_cache_load(td_program_run *run, td_error *err);

/* Keeps their next values. */
td_status td_stage_cache_keep(const td_program_run *run, td_error *err);
