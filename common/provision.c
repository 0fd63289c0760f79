#include "common/provision.h"

#include <stdio.h>

#include "common/file.h"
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
    return identity ? td_certificate_issue(ca, ca_key, identity, certificate, key, err)
                    : td_certificate_create_ca(ca, ca_key, err);
}

td_status td_provision(const char *folder, char *const *addresses, size_t count, td_error *err)
{
    TD_TRY(certify(folder, NULL, err));
    TD_TRY(certify(folder, &(td_identity){"admin", TD_ROLE_ADMIN}, err));
    TD_AUTO_FREE char *text =
        td_strdup("[cluster]\nca = ca.pem\ncertificate = admin.pem\nkey = admin.key\n");
    for (size_t i = 0; i < count; i++) {
        td_identity identity = {.role = TD_ROLE_WORKER};
        snprintf(identity.name, sizeof identity.name, "w%zu", i);
        TD_TRY(certify(folder, &identity, err));
        TD_AUTO_FREE char *shorter = text;
        text = td_format("%s\n[worker %s]\naddress = %s\n", shorter, identity.name, addresses[i]);
    }
    TD_AUTO_FREE char *path = td_format("%s/" TD_CLUSTER_FILE, folder);
    return td_file_write_text(path, text, err);
}
