#include "common/provision.h"

#include <stdio.h>

#include "common/drafts.h"
#include "common/memory.h"
#include "common/net/certificate.h"

/* Makes the CA itself for a NULL identity. */
static td_status certify(const char *folder, const td_identity *identity, td_error *err)
{
    TD_AUTO_FREE char *ca = td_format("%s/ca.pem", folder);
    TD_AUTO_FREE char *ca_key = td_format("%s/ca.key", folder);
    TD_AUTO_FREE char *certificate =
        td_format("%s/%s.pem", folder, identity ? identity->name : "ca");
    TD_AUTO_FREE char *key = td_format("%s/%s.key", folder, identity ? identity->name : "ca");
    TD_AUTO_FREE char *crl = td_format("%s/" TD_CRL_FILE, folder);
    if (identity)
        return td_certificate_issue(ca, ca_key, identity, certificate, key, err);
    TD_TRY(td_certificate_create_ca(ca, ca_key, err));
    return td_certificate_create_crl(ca, ca_key, crl, err);
}

char *td_cluster_head(bool revocations, const char *holder)
{
    TD_AUTO_FREE char *own =
        holder ? td_format("certificate = %s.pem\nkey = %s.key\n", holder, holder) : NULL;
    return td_format("[cluster]\nca = ca.pem\n%s%s",
                     revocations ? "revocations = " TD_CRL_FILE "\n" : "", own ? own : "");
}

td_status td_provision(const char *folder, char *const *addresses, size_t count, td_error *err)
{
    TD_TRY(certify(folder, NULL, err));
    TD_TRY(certify(folder, &(td_identity){"admin", TD_ROLE_ADMIN}, err));
    TD_AUTO_FREE char *text = td_cluster_head(true, "admin");
    for (size_t i = 0; i < count; i++) {
        td_identity identity = {.role = TD_ROLE_WORKER};
        snprintf(identity.name, sizeof identity.name, "w%zu", i);
        TD_TRY(certify(folder, &identity, err));
        TD_AUTO_FREE char *shorter = text;
        text = td_format("%s\n[worker %s]\naddress = %s\n", shorter, identity.name, addresses[i]);
    }
    TD_AUTO_FREE char *path = td_format("%s/" TD_CLUSTER_FILE, folder);
    return td_replace_file(path, text, err);
}
