/* The options of all commands. One means the same wherever it is accepted, so that it may come
 * before the command's name. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum td_flag {
    TD_FLAG_NAME,
    TD_FLAG_DTYPE,
    TD_FLAG_DEVICE,
    TD_FLAG_REQUIRES_GRAD,
    TD_FLAG_NO_GRAD,
    TD_FLAG_TTL,
    TD_FLAG_ASYNC,
    TD_FLAG_RESULTS,
    TD_FLAG_FROM,
    TD_FLAG_GRAD,
    TD_FLAG_RETAIN_GRAPH,
    TD_FLAG_DETECT_ANOMALY,
    TD_FLAG_DOT,
    TD_FLAG_LIMIT,
    TD_FLAG_SEQUENCE_NR,
    TD_FLAG_PRE,
    TD_FLAG_POST,
    TD_FLAG_MISSING_OK,
    TD_FLAG_NOW,
    TD_FLAG_AVERAGE,
    TD_FLAG_OP,
    TD_FLAG_ROOT,
    TD_FLAG_SPLITS,
    TD_FLAG_TAG,
    TD_FLAG_FILTER,
    TD_FLAG_PREFIX,
    TD_FLAG_STRIP_PREFIX,
    TD_FLAG_OUTPUT,
    TD_FLAG_FORMAT,
    TD_FLAG_COLUMNS,
    TD_FLAG_DELIMITER,
    TD_FLAG_DECIMAL,
    TD_FLAG_HEADER,
    TD_FLAG_NO_HEADER,
    TD_FLAG_SKIP_LINES,
    TD_FLAG_SKIP_FOOTER,
    TD_FLAG_WORKERS,
    TD_FLAG_DIR,
    TD_FLAG_ADDRESS,
    TD_FLAG_ROLE,
    TD_FLAG_DAYS,
    TD_FLAG_REMOVE,
    TD_FLAG_NO_CONFIG,
    TD_FLAG_DURATION,
    TD_FLAG_INTERVAL,
    TD_FLAG_COUNT,
    TD_FLAG_CLUSTER,
    TD_FLAG_CONTEXT,
    TD_FLAG_TIMEOUT,
    TD_FLAG_PROFILE,
    TD_FLAG_PROFILE_SHAPES,
    TD_FLAG_PROFILE_MEMORY,
    TD_FLAG_JSON,
    TD_FLAG_HELP,
    TD_FLAG_VERSION,
    TD_FLAG_END,
} td_flag;

typedef uint64_t td_flag_set;
_Static_assert(TD_FLAG_END <= 64, "a td_flag_set has one bit for each flag");

#define TD_BIT(flag) (UINT64_C(1) << (flag))
#define TD_WITH(name) TD_BIT(TD_FLAG_##name)

#define TD_PROFILE_FLAGS (TD_WITH(PROFILE) | TD_WITH(PROFILE_SHAPES) | TD_WITH(PROFILE_MEMORY))
/* Every command accepts these. */
#define TD_COMMON_FLAGS                                                                       \
    (TD_WITH(CLUSTER) | TD_WITH(CONTEXT) | TD_WITH(TIMEOUT) | TD_WITH(JSON) | TD_WITH(HELP) | \
     TD_WITH(VERSION) | TD_PROFILE_FLAGS)
#define TD_KEEP_FLAGS (TD_WITH(NAME) | TD_WITH(REQUIRES_GRAD) | TD_WITH(TTL))
#define TD_OUTPUT_FLAGS (TD_WITH(OUTPUT) | TD_WITH(FORMAT))
#define TD_TABLE_FLAGS                                                            \
    (TD_WITH(COLUMNS) | TD_WITH(DELIMITER) | TD_WITH(DECIMAL) | TD_WITH(HEADER) | \
     TD_WITH(NO_HEADER) | TD_WITH(SKIP_LINES) | TD_WITH(SKIP_FOOTER))

typedef struct td_flag_info {
    const char *name;  /* with its dashes */
    const char *value; /* what help calls its value; NULL for a switch */
    const char *summary;
    char letter;         /* of the short form, if any */
    bool list;           /* repeats add to a comma-separated list; otherwise the last one wins */
    const char *choices; /* for completion, with spaces between them; or NULL */
} td_flag_info;

extern const td_flag_info td_flags[TD_FLAG_END];
