/* Hashes a word through OpenSSL's providers, and makes a TLS context. */
#include <openssl/evp.h>
#include <openssl/ssl.h>
#include <stdio.h>

int main(void) {
    unsigned char digest[32];
    EVP_Digest("abc", 3, digest, NULL, EVP_sha256(), NULL);
    printf("%02x%02x%02x%02x %d\n", digest[0], digest[1], digest[2], digest[3],
           SSL_CTX_new(TLS_method()) != NULL);
}
