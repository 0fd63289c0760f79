/* Changes to a cluster file that keep the rest of it, comments included. */
#pragma once

#include "client/cli/cert/folder.h"

typedef struct td_cluster_edit {
    const char *add_worker; /* with `address` */
    const char *address;
    const char *remove_worker;
    bool add_revocations; /* names TD_CRL_FILE */
} td_cluster_edit;

/* Adds the changed file to the folder's drafts. */
td_status td_cluster_edit_draft(td_cert_folder *certs, const td_cluster_edit *edit, td_error *err);
