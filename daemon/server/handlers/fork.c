/* Fork: gives a cell one more holder, or makes a new leaf from its value. */
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/cells_request.h"
#include "daemon/server/handlers/support/keep.h"

static td_status keep_fork(void *self, td_error *err)
{
    td_cells_request *c = self;
    const Td__Keep *keep = c->request.message->envelope->fork->keep;
    if (!keep->requires_grad)
        return td_keep_bind(&c->request, keep, c->cells, 1, err);
    TD_TRY(td_leaf_check(&c->cells[0]->content.value, err));
    return td_keep_tensor(&c->request, keep, td_cell_tensor(c->cells[0]), err);
}

static td_status run(void *self, td_error *err)
{
    td_cells_request *c = self;
    const Td__Fork *body = c->request.message->envelope->fork;
    TD_TRY(td_keep_check(body->keep, err));
    td_lookup_until until = body->keep->requires_grad ? TD_UNTIL_READY : TD_UNTIL_BOUND;
    return td_cells_request_find(c, &body->handle, 1, until, keep_fork, err);
}

static void end(void *self, td_error *failure)
{
    td_request *request = self;
    td_keep_ended(request, request->message->envelope->fork->keep, failure);
}

const td_handler td_handler_fork = {
    .name = "fork",
    .role = TD_ROLE_CLIENT,
    .context = TD_MAY_HAVE_CONTEXT,
    .size = sizeof(td_cells_request),
    .run = run,
    .ended = end,
    .clear = td_cells_request_clear,
};
