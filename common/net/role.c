#include "common/net/role.h"

#include <strings.h>

const char *td_role_name(td_role role)
{
    static const char *const names[] = {
        [TD_ROLE_VIEWER] = "viewer",
        [TD_ROLE_CLIENT] = "client",
        [TD_ROLE_WORKER] = "worker",
        [TD_ROLE_ADMIN] = "admin",
    };
    return names[role];
}

bool td_role_find(const char *name, td_role *role)
{
    for (td_role known = TD_ROLE_VIEWER; known <= TD_ROLE_ADMIN; known++) {
        if (strcasecmp(name, td_role_name(known)) == 0) {
            *role = known;
            return true;
        }
    }
    return false;
}
