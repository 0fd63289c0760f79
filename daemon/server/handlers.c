#include "daemon/server/handlers.h"

const td_handler *td_handler_find(Td__Envelope__BodyCase body)
{
    switch (body) {
#define TD_HANDLER(BODY, name, file) \
    case TD__ENVELOPE__BODY_##BODY:  \
        return &td_handler_##name;
#include "daemon/server/handlers.def"
#undef TD_HANDLER
    default:
        return NULL;
    }
}
