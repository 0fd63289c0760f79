/* Keeps parameters in other dtypes than the model computes in. */
#pragma once

#include "client/model/archive/table.h"

/* Between the import and the placement. Either dtype may be TD_NO_DTYPE.
 *
 * The matrices that only `linear` and `embedding` read get the dtype `quantized`, and are frozen.
 * Other floating parameters that no call updates get the floating `dtype`. If the export has frozen
 * matrices, its trainable parameters are not narrowed. Warnings say what was left, and why.
 *
 * `linear` and `embedding` read a narrow weight as it is. Other readers get a `to` before them. */
void td_model_keep_as(td_model *model, const td_archive *archive, td_dtype dtype,
                      td_dtype quantized);
