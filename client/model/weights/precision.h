/* Keeps parameters in another dtype than the model computes in. */
#pragma once

#include "client/model/archive/table.h"

/* Between the import and the placement. Each floating parameter that no call updates gets the
 * floating `dtype`, and each instruction that reads one gets a `to` before it. */
void td_model_keep_as(td_model *model, const td_archive *archive, td_dtype dtype);
