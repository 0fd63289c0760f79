/* INI files as people save them. */
#pragma once

#include "common/error.h"

typedef td_status (*td_ini_entry)(void *owner, const char *section, const char *key,
                                  const char *value, td_error *err);

/* Calls `entry` for each key, in order, and stops at the first failure. Keys come in lower case
 * with '_' as '-', and values without surrounding quotes. `section` is "" before the first one;
 * its first word comes in lower case, and one space divides it from the rest.
 * A key that a section repeats is an error. Messages start with "PATH:LINE: ". */
td_status td_ini_read(const char *path, td_ini_entry entry, void *owner, td_error *err);

/* The same, and before a section's keys, if any, `entry` is called with a NULL key and value. */
td_status td_ini_read_sections(const char *path, td_ini_entry entry, void *owner, td_error *err);

/* `value` as a path that a file at `path` names: relative to that file's folder. Free it. */
char *td_ini_path(const char *path, const char *value);

typedef enum td_ini_line {
    TD_INI_BLANK,
    TD_INI_COMMENT,
    TD_INI_SECTION,
    TD_INI_KEY,
} td_ini_line;

/* For editing a file that has been read without error. A section's name goes to `*section`, spelt
 * as `entry` gets it. Free that. */
td_ini_line td_ini_classify(const char *line, char **section);
