#!/usr/bin/env bash
# Makes a new FOLDER with a cluster's certificates, good for a year: ca.pem, and ROLE.pem and ROLE.key for the
# scheduler, the workers and the client. Whoever holds one of the keys can run code on the cluster.
set -euo pipefail
folder=${1:?Usage: make-certificates.sh FOLDER}

umask 077
mkdir -- "$folder"
cd -- "$folder"

new_certificate() {
    local name=$1
    shift
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$name.key"
    openssl req -x509 -days 365 -subj "/CN=cohort-engine $name" -key "$name.key" -out "$name.pem" "$@"
}

new_certificate ca
for role in scheduler worker client; do
    new_certificate "$role" -CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE
done
rm ca.key # Without it, nobody can add a certificate.
