#include "daemon/server/commands.h"

const td_command *td_command_find(Td__Envelope__BodyCase body)
{
    switch (body) {
#define TD_COMMAND(BODY, name)      \
    case TD__ENVELOPE__BODY_##BODY: \
        return &td_command_##name;
#include "daemon/server/commands.def"
#undef TD_COMMAND
    default:
        return NULL;
    }
}
