#include "daemon/ops/cpu/loops.h"

#include "daemon/ops/cpu/simd.h"
#include "daemon/ops/formulas/integers.h"

#define TD_TEMPLATE "daemon/ops/cpu/loops.inc"
#define TD_STAMP_INT64
#include "daemon/ops/cpu/stamp.h"
