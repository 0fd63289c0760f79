#include "client/cli/flags.h"

#include <stddef.h>

const td_flag_info td_flags[TD_FLAG_END] = {
#define TD_FLAG(NAME, ...) {__VA_ARGS__},
#include "client/cli/flags.def"
#undef TD_FLAG
};
