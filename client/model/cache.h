/* Makes an argument of an imported model, and the result of the same key, a cache that stays on the
 * workers. */
#pragma once

#include "client/model/model.h"

/* It comes after every pass that rewrites instructions, and before placement. */
td_status td_model_keep_cache(td_model *model, const char *key, td_error *err);
