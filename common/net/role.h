/* The roles that a certificate can give. */
#pragma once

#include <stdbool.h>

/* Each role may do all that those before it may. */
typedef enum td_role {
    TD_ROLE_VIEWER,
    TD_ROLE_CLIENT,
    TD_ROLE_WORKER,
    TD_ROLE_ADMIN,
} td_role;

const char *td_role_name(td_role role);
bool td_role_find(const char *name, td_role *role); /* in any case */
