#include <string.h>

#include "client/cli/cert/folder.h"
#include "common/memory.h"

static td_status run(td_job *job, td_error *err)
{
    TD_CLEANUP(td_cert_folder_close) td_cert_folder certs = {0};
    TD_TRY(td_cert_folder_open(&certs, job, err));
    const char *name = td_job_argument(job, 0);
    bool any = !name;
    for (size_t i = 0; i < certs.count; i++) {
        td_cert_record *record = &certs.records[i];
        record->chosen = !name || strcmp(name, record->facts.identity.name) == 0;
        any |= record->chosen;
    }
    td_cert_record *none = NULL;
    if (!any)
        return td_cert_folder_find(&certs, name, &none, err);
    td_cert_folder_print(&certs, job);
    return TD_OK;
}

const td_command td_command_cert_ls = {
    .name = "cert ls",
    .usage = "[NAME]",
    .summary = "list the certificates beside the cluster file",
    .details = "A state is valid, replaced (renewed, but still valid), revoked, expired,\n"
               "not-yet-valid or untrusted (from another CA).",
    .examples = "tensorctl cert ls\n"
                "tensorctl cert ls w0 --json",
    .most = 1,
    .traits = TD_OFFLINE | TD_NOT_IN_BATCH,
    .run = run,
};
