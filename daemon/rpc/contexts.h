/* Opening, joining and closing autograd contexts. Loop thread only.
 *
 * The worker that opens a context is its home. Any other joins it there before its first work in
 * it, so the home knows whom to tell when it closes, and a late request cannot revive it. A member
 * that loses its connection to the home frees its part. */
#pragma once

#include "daemon/rpc/message.h"
#include "daemon/store/context.h"

/* The context is borrowed from the table. */
td_status td_context_open(td_rpc *rpc, td_attachments *attachments, td_context **context,
                          td_error *err);

/* Puts a task in a context, which is open by the task's next continuation. Without `may_join`, the
 * worker must be in it already. `*context` is a new reference. */
td_status td_context_enter(td_rpc *rpc, const char *id, bool may_join, td_task *task,
                           td_context **context, td_error *err);

/* On the home: another worker joins. */
td_status td_context_admit(const td_rpc *rpc, td_context *context, const char *member,
                           td_error *err);

/* Cancels its work with `cause`, which may be NULL, and starts to free it, here and on its members.
 * Wait in `freed` for the end of that. It does nothing to a context that is closed. */
void td_context_close(td_rpc *rpc, td_context *context, const td_error *cause);

/* Frees this worker's part of every context whose home is `home`. */
void td_contexts_lose_home(td_rpc *rpc, const char *home, const td_error *reason);

/* Drops the references and closes the contexts. */
void td_attachments_release(td_rpc *rpc, td_attachments *attachments);

/* A request whose body is the context's id. */
td_message *td_context_message(td_rpc *rpc, const td_context *context, Td__Envelope__BodyCase body);
