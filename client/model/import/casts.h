/* The casts that PyTorch makes without a node for them. The dtype that the export states for a
 * call's result says what they were. */
#pragma once

#include "client/model/import/rows.h"

/* Those of autocast, before a call is expanded. */
void td_cast_arguments(td_importer *im, td_aten_call *call);

/* That of an in-place op to its first argument's dtype, or one to an unusual default dtype. */
td_term td_cast_result(td_importer *im, const td_aten_call *call, td_term result);
