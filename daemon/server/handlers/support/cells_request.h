/* The start of a request object that looks up the cells behind a list of handles. */
#pragma once

#include "daemon/rpc/request.h"
#include "daemon/store/lookup.h"

typedef struct td_cells_request {
    td_request request;
    Td__Handle *const *handles;
    td_cell **cells;
    size_t count;
} td_cells_request;

/* The cells are there by the time of `then`. */
static inline td_status td_cells_request_find(td_cells_request *c, Td__Handle *const *handles,
                                              size_t count, td_lookup_until until,
                                              td_continuation then, td_error *err)
{
    c->handles = handles;
    c->count = count;
    td_request_then(&c->request, then);
    return td_lookup_all(c->request.store, &c->request.task, handles, count, until, &c->cells, err);
}

static inline void td_cells_request_clear(void *self)
{
    td_cells_request *c = self;
    td_cells_free(c->cells, c->count);
}
