/* Writing results past the processor's cache. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether a kernel that reads and writes so many bytes pushes the start of its result out of the
 * cache before it ends. It then does better to bypass the cache, which spares reading each line
 * before it is overwritten. The size that a processor reports is no guide: it may be that of
 * several caches, or be shared by dozens of cores. */
static inline bool td_outgrows_cache(uint64_t bytes)
{
    return bytes > 32 << 20;
}

/* Such writes are unordered: this must follow them before another thread hears of the result. */
static inline void td_end_bypass(void)
{
#ifdef __x86_64__
    __builtin_ia32_sfence();
#endif
}
