/* The numbers of the formulas in all.def. */
#pragma once

typedef enum td_formula {
    TD_NO_FORMULA,
#define TD_REAL(name, ...) TD_FORMULA_##name,
#define TD_WHOLE TD_REAL
#define TD_ANY TD_REAL
#define TD_ALSO_WHOLE(...)
#include "daemon/ops/formulas/all.def"
#undef TD_REAL
#undef TD_WHOLE
#undef TD_ANY
#undef TD_ALSO_WHOLE
    TD_FORMULA_END,
} td_formula;

enum {
    TD_MAX_OPERANDS = 5
};
