# shellcheck shell=bash
# Assembly with tables among its code, for this processor and with its extensions masked.
measure /usr/bin/openssl --lib 'libcrypto*' --lib 'libssl*'
seq 100000 >numbers
key=000102030405060708090a0b0c0d0e0f
exercise() {
    for digest in md5 sha1 sha256 sha512 sha3-256 blake2b512 sm3; do openssl dgst "-$digest" numbers; done
    for cipher in aes-256-{cbc,ctr} camellia-256-cbc chacha20; do
        openssl enc "-$cipher" -K "$key$key" -iv "$key" -in numbers | tee secret | sha256sum
        openssl enc -d "-$cipher" -K "$key$key" -iv "$key" -in secret | sha256sum
    done
    openssl mac -macopt "hexkey:$key$key" -in numbers Poly1305
    openssl mac -cipher aes-128-gcm -macopt "hexkey:$key" -macopt "hexiv:$key" -in numbers GMAC
    for kind in RSA 'EC -pkeyopt group:P-256' 'EC -pkeyopt group:P-384' ED25519; do
        # shellcheck disable=SC2086 # A kind is several words.
        openssl genpkey -quiet -algorithm $kind -out key
        openssl pkeyutl -sign -rawin -inkey key -in numbers -out signature
        /usr/bin/openssl pkeyutl -verify -rawin -inkey key -in numbers -sigfile signature
    done
}
exercise
OPENSSL_ia32cap=0:0 exercise
