/* The command table. A new request is a message, a file in commands/ and a row in commands.def. */
#pragma once

#include "daemon/dist/request.h"

#define TD_COMMAND(BODY, name) extern const td_command td_command_##name;
#include "daemon/server/commands.def"
#undef TD_COMMAND

/* NULL for a body that is no request. */
const td_command *td_command_find(Td__Envelope__BodyCase body);
