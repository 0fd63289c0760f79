/* The handler table. A new request is a message, a file in handlers/ and a row in handlers.def. */
#pragma once

#include "daemon/server/worker.h"

#define TD_HANDLER(BODY, name, file) extern const td_handler td_handler_##name;
#include "daemon/server/handlers.def"
#undef TD_HANDLER

/* NULL for a body that is no request. */
const td_handler *td_handler_find(Td__Envelope__BodyCase body);
