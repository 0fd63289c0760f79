/* A progress bar on standard error, if that is a terminal and the transfer takes a while. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. */
typedef struct td_progress {
    /* Set these when several requests make one transfer: the bytes of those that are done, and of
     * all of them. */
    uint64_t before;
    uint64_t whole;

    int64_t started;
    int64_t next_draw;
    bool drawn;
} td_progress;

void td_progress_show(td_progress *progress, bool receiving, uint64_t bytes, uint64_t total);

/* Erases the bar. */
void td_progress_end(td_progress *progress);
