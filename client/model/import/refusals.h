/* The list of what a model has that no worker can run. */
#pragma once

#include "client/model/import/importer.h"

/* If there is a refusal, lists it under `what` and the present module, and forgets it. */
void td_refusal_list(td_importer *im, const char *what);

/* Fails the import if anything is listed. */
void td_refusals_report(td_importer *im);
