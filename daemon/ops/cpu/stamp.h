/* Includes the file TD_TEMPLATE for float32 and float64, and with TD_STAMP_INT64 for int64 too.
 * Include simd.h first, which says what a template may use. */

#define TD_IS_REAL 1
#define TD_SUFFIX f32
#include TD_TEMPLATE
#undef TD_SUFFIX
#define TD_SUFFIX f64
#include TD_TEMPLATE
#undef TD_SUFFIX
#undef TD_IS_REAL

#ifdef TD_STAMP_INT64
#define TD_IS_REAL 0
#define TD_SUFFIX i64
#include TD_TEMPLATE
#undef TD_SUFFIX
#undef TD_IS_REAL
#undef TD_STAMP_INT64
#endif

#undef TD_TEMPLATE
