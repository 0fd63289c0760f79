/* The options of all commands. One means the same wherever it is accepted, so that it may come
 * before the command's name. */
#pragma once

#include <stdbool.h>

typedef enum td_flag {
#define TD_FLAG(NAME, ...) TD_FLAG_##NAME,
#include "client/cli/flags.def"
#undef TD_FLAG
    TD_FLAG_END,
} td_flag;

__extension__ typedef unsigned __int128 td_flag_set;
_Static_assert(TD_FLAG_END <= 128, "a td_flag_set has one bit for each flag");

#define TD_BIT(flag) ((td_flag_set)1 << (flag))
#define TD_WITH(name) TD_BIT(TD_FLAG_##name)

#define TD_PROFILE_FLAGS (TD_WITH(PROFILE) | TD_WITH(PROFILE_SHAPES) | TD_WITH(PROFILE_MEMORY))
/* Every command accepts these. */
#define TD_COMMON_FLAGS                                                                       \
    (TD_WITH(CLUSTER) | TD_WITH(CONTEXT) | TD_WITH(TIMEOUT) | TD_WITH(JSON) | TD_WITH(HELP) | \
     TD_WITH(VERSION) | TD_PROFILE_FLAGS)
#define TD_KEEP_FLAGS (TD_WITH(NAME) | TD_WITH(REQUIRES_GRAD) | TD_WITH(TTL))
#define TD_OUTPUT_FLAGS (TD_WITH(OUTPUT) | TD_WITH(FORMAT))
#define TD_TABLE_FLAGS                                                                       \
    (TD_WITH(COLUMNS) | TD_WITH(DELIMITER) | TD_WITH(DECIMAL) | TD_WITH(HEADER) |            \
     TD_WITH(NO_HEADER) | TD_WITH(SKIP_LINES) | TD_WITH(SKIP_FOOTER) | TD_WITH(EMPTY_ROWS) | \
     TD_WITH(HASH_ROWS))

typedef struct td_flag_info {
    const char *name;  /* with its dashes */
    const char *value; /* what help calls its value; NULL for a switch */
    const char *summary;
    char letter;         /* of the short form, if any */
    bool list;           /* repeats add to a comma-separated list; otherwise the last one wins */
    const char *choices; /* for completion, with spaces between them; or NULL */
} td_flag_info;

extern const td_flag_info td_flags[TD_FLAG_END];
