/* Requests whose results stay on the worker, and the handles that they make. */
#pragma once

#include "client/lib/request.h"

/* Says how to keep the results, from the options. `refs`, unless NULL, gets `count` handles
 * whatever has gone wrong. A count of 0 stands for any number, known only from the response. */
Td__Keep *td_request_keep(tensord_future *request, tensord_ref **refs, size_t count);

extern const td_reply td_reply_kept;

/* tensord_future_finish() for the blocking forms: a failure leaves NULL in `refs`. */
tensord_status td_finish_kept(tensord_future *future, tensord_ref **refs, size_t count,
                              tensord_error *error);
