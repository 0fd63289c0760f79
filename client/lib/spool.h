/* How `tensorctl profile` gets the events of the programs that it runs: every client that finds
 * TENSORD_PROFILE in its environment appends them to one file, as they come. */
#pragma once

#include "common/error.h"
#include "common/names.h"
#include "common/profile/events.h"

#define TD_SPOOL_VARIABLE "TENSORD_PROFILE"

typedef struct td_spool {
    int fd;
    char id[TD_ID_SIZE];
    uint64_t flags;
    td_events events; /* not yet written */
    bool full;
    uint64_t reported; /* dropped events that the file has been told of */
} td_spool;

/* ---- The programs' side */

/* NULL unless the variable is set, and whoever set it is still there. */
td_spool *td_spool_join(void);
void td_spool_add(td_spool *spool, const uint8_t *frames, size_t size);
void td_spool_flush(td_spool *spool);
void td_spool_leave(td_spool *spool); /* accepts NULL */

/* ---- tensorctl's side */

/* Makes the file, and sets the variable. Free the path. */
td_status td_spool_create(const char *id, uint64_t flags, char **path, td_error *err);

/* Reads the file into `events`, and removes it. */
td_status td_spool_drain(const char *path, td_events *events, td_error *err);
