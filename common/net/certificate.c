#include "common/net/certificate.h"

#include "common/drafts.h"
#include "common/memory.h"
#include "common/net/authority.h"
#include "common/net/pem_text.h"

td_status td_certificate_draft(td_drafts *drafts, const td_signer *signer, const char *certificate,
                               const char *key, td_error *err)
{
    TD_CLEANUP(td_secret_free) char *secret = td_pem_of_key(signer->key);
    TD_AUTO_FREE char *text = td_pem_of_certificate(signer->certificate);
    TD_TRY(td_drafts_add_text(drafts, key, secret, 0600, err));
    return td_drafts_add_text(drafts, certificate, text, 0644, err);
}

static td_status save(const td_signer *signer, const char *certificate, const char *key,
                      td_error *err)
{
    TD_CLEANUP(td_drafts_clear) td_drafts drafts = {0};
    TD_TRY(td_certificate_draft(&drafts, signer, certificate, key, err));
    return td_drafts_commit(&drafts, err);
}

td_status td_certificate_create_ca(const char *ca, const char *ca_key, td_error *err)
{
    TD_CLEANUP(td_signer_clear) td_signer made = {0};
    TD_TRY(td_authority_create(TD_CA_DAYS, &made, err));
    return save(&made, ca, ca_key, err);
}

td_status td_certificate_create_crl(const char *ca, const char *ca_key, const char *crl,
                                    td_error *err)
{
    TD_CLEANUP(td_signer_clear) td_signer signer = {0};
    TD_CLEANUP(td_crls_cleanup) td_crls *lists = sk_X509_CRL_new_null();
    TD_TRY(td_authority_open(ca, ca_key, &signer, err));
    TD_TRY(td_authority_revoke(&signer, NULL, lists, err));
    TD_AUTO_FREE char *text = td_pem_of_crls(lists);
    return td_replace_file(crl, text, err);
}

td_status td_certificate_issue(const char *ca, const char *ca_key, const td_identity *identity,
                               const char *certificate, const char *key, td_error *err)
{
    TD_CLEANUP(td_signer_clear) td_signer signer = {0};
    TD_CLEANUP(td_signer_clear) td_signer issued = {0};
    TD_TRY(td_authority_open(ca, ca_key, &signer, err));
    TD_TRY(td_authority_issue(&signer, identity, TD_CERTIFICATE_DAYS, &issued, err));
    return save(&issued, certificate, key, err);
}
