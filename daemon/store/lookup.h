/* Finding the cell behind a handle. Callers pick ids, so a use can overtake its creation: a handle
 * that says so waits for its key to be bound. Loop thread only. */
#pragma once

#include "daemon/store/cell.h"

typedef enum td_lookup_until {
    TD_UNTIL_BOUND,
    TD_UNTIL_READY, /* a cell that failed then fails the task, with its own error */
} td_lookup_until;

/* Puts a reference to the cell in `*cell`, now or before the task's next continuation. The handle
 * and
 * `*cell` must live as long as the task. Once found, the cell outlives any drop. */
td_status td_lookup(td_store *store, td_task *task, const Td__Handle *handle, td_lookup_until until,
                    td_cell **cell, td_error *err);

/* The same for several. Free `*cells` with td_cells_free(), also after a failure. */
td_status td_lookup_all(td_store *store, td_task *task, Td__Handle *const *handles, size_t count,
                        td_lookup_until until, td_cell ***cells, td_error *err);

/* Events: a key was bound, a key will never be bound, a cell was settled. */
void td_lookups_bound(td_store *store, const char *key, td_cell *cell);
void td_lookups_fail(td_store *store, const char *key, const td_error *failure);
void td_lookups_settled(td_cell *cell);
