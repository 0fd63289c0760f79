/* Keeps what a request makes, as its Keep message says, and replies with the keys. */
#pragma once

#include "daemon/rpc/request.h"
#include "daemon/store/cell.h"

/* What can be checked before the work is done. */
td_status td_keep_check(const Td__Keep *keep, td_error *err);

/* `count` pending cells, to be freed with td_cells_free(). */
td_status td_keep_new_cells(size_t count, td_cell ***cells, td_error *err);

/* Fills one cell with each item of a list, all or none. */
td_status td_keep_fill(const td_request *request, const Td__Keep *keep, const td_bundle *list,
                       td_cell *const *cells, td_error *err);

/* Gives each cell its key, all or none. */
td_status td_keep_bind(td_request *request, const Td__Keep *keep, td_cell *const *cells,
                       size_t count, td_error *err);

/* All three, for a list or for one constant tensor. */
td_status td_keep_values(td_request *request, const Td__Keep *keep, const td_bundle *list,
                         td_error *err);
td_status td_keep_tensor(td_request *request, const Td__Keep *keep, td_tensor *tensor,
                         td_error *err);

/* The request has ended. After a failure, those who already wait for its result get that too. */
void td_keep_ended(const td_request *request, const Td__Keep *keep, const td_error *failure);
