/* What the imported graphs do with each weight. */
#pragma once

#include "client/model/model.h"

typedef struct td_weight_use {
    bool used;     /* in any way */
    bool updated;  /* a call gives it a new value */
    bool embedded; /* it is the table of an `embedding` */
} td_weight_use;

/* One for each weight. The caller frees them. */
td_weight_use *td_weight_uses(const td_model *model);
