/* Stands in for libFuzzer's tracing of comparisons, through the linker's --wrap. It took a fifth of
 * the time, to collect integers that only libFuzzer's own mutations of raw bytes put to use. */
#include <stdint.h>

#ifdef __clang__
#define UNTRACED __attribute__((no_sanitize("coverage")))
#else
#define UNTRACED
#endif

#define IGNORE(name, type)                                            \
    void __wrap___sanitizer_cov_trace_##name(type a, type b);         \
    UNTRACED void __wrap___sanitizer_cov_trace_##name(type a, type b) \
    {                                                                 \
    }

IGNORE(cmp1, uint8_t)
IGNORE(cmp4, uint32_t)
IGNORE(cmp8, uint64_t)
IGNORE(const_cmp1, uint8_t)
IGNORE(const_cmp4, uint32_t)
IGNORE(const_cmp8, uint64_t)
