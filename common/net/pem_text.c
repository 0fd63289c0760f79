#include "common/net/pem_text.h"

#include <openssl/pem.h>
#include <string.h>

#include "common/memory.h"

/* Takes the buffer. Writing to memory fails only when there is none left. */
static char *text_of(BIO *buffer, bool written)
{
    if (!written)
        abort();
    char *bytes = NULL;
    size_t size = (size_t)BIO_get_mem_data(buffer, &bytes);
    char *text = td_allocate(size + 1, 1);
    if (size)
        memcpy(text, bytes, size);
    BIO_free(buffer);
    return text;
}

char *td_pem_of_certificate(X509 *certificate)
{
    BIO *buffer = BIO_new(BIO_s_mem());
    return text_of(buffer, buffer && PEM_write_bio_X509(buffer, certificate));
}

char *td_pem_of_certificates(const td_certificates *list)
{
    BIO *buffer = BIO_new(BIO_s_mem());
    bool good = buffer;
    for (int i = 0; good && i < sk_X509_num(list); i++)
        good = PEM_write_bio_X509(buffer, sk_X509_value(list, i));
    return text_of(buffer, good);
}

char *td_pem_of_crls(const td_crls *lists)
{
    BIO *buffer = BIO_new(BIO_s_mem());
    bool good = buffer;
    for (int i = 0; good && i < sk_X509_CRL_num(lists); i++)
        good = PEM_write_bio_X509_CRL(buffer, sk_X509_CRL_value(lists, i));
    return text_of(buffer, good);
}

char *td_pem_of_key(EVP_PKEY *key)
{
    BIO *buffer = BIO_new(BIO_s_secmem());
    return text_of(buffer,
                   buffer && PEM_write_bio_PrivateKey(buffer, key, NULL, NULL, 0, NULL, NULL));
}

void td_secret_free(char **text)
{
    if (*text)
        OPENSSL_cleanse(*text, strlen(*text));
    free(*text);
}
