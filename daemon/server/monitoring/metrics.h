/* A worker's figures, in Prometheus's text format. Loop thread only. */
#pragma once

#include <stdio.h>

#include "daemon/server/config.h"
#include "daemon/server/worker.h"

/* Counts a request that came over a connection at `arrived`. `failure` is NULL for a success. */
void td_metrics_count_answer(td_worker *worker, unsigned type, const td_error *failure,
                             int64_t arrived);

/* Counts a refusal under the setting that its message names in parentheses. */
void td_metrics_count_refusal(td_worker *worker, const td_error *refusal);

void td_metrics_write(FILE *out, td_worker *worker, const td_config *config);
