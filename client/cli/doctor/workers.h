/* The checks of `doctor` that compare running workers with these files and with each other. */
#pragma once

#include "client/cli/doctor/survey.h"

void td_check_workers(td_report *report, const td_cluster_access *cluster_access,
                      const td_survey *survey);

/* Whether the worker whose files these are has its certificate from them. */
void td_check_reloaded(td_report *report, const td_cluster_access *files, const td_survey *survey);
