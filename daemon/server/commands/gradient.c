/* Gradient: returns what the context has summed for a leaf. */
#include "daemon/dist/gradient.h"
#include "daemon/dist/context.h"
#include "daemon/server/cells_command.h"
#include "daemon/server/commands.h"

static td_status reply(void *self, td_error *err)
{
    td_cells_command *c = self;
    const char *worker = c->request.worker->name, *key = c->handles[0]->key;
    const td_cell *cell = c->cells[0];
    const td_gradient *gradient = td_gradient_find(c->request.context, cell);
    if (gradient)
        return td_request_reply_value(
            &c->request, (td_value){.kind = TD_VALUE_TENSOR, .tensor = gradient->sum}, err);
    if (cell->leaf)
        return td_fail(err, TD_NOT_FOUND,
                       "%s:%s has no gradient: no backward pass of this context has reached it",
                       worker, key);
    return td_fail(err, TD_INVALID, "%s:%s %s", worker, key,
                   cell->recorded_in == c->request.context ? "is a result, not a leaf"
                                                           : "does not require grad");
}

static td_status run(void *self, td_error *err)
{
    td_cells_command *c = self;
    return td_cells_command_find(c, &c->request.letter->envelope->gradient, 1, TD_UNTIL_READY,
                                 reply, err);
}

const td_command td_command_gradient = {
    .name = "grad",
    .role = TD_ROLE_CLIENT,
    .context = TD_NEEDS_CONTEXT,
    .size = sizeof(td_cells_command),
    .run = run,
    .clear = td_cells_command_clear,
};
