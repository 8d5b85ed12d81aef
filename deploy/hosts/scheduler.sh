#!/usr/bin/env bash
# Starts a scheduler under TLS. Further options go to `dask scheduler`.
set -euo pipefail
usage="Usage: scheduler.sh CERTIFICATES_FOLDER HOST [OPTION...]"
keys=${1:?$usage} host=${2:?$usage}
shift 2

# Dask's HTTP routes ask for no certificate, so they stay on loopback.
exec dask scheduler --host "$host" --protocol tls --dashboard-address 127.0.0.1:8787 \
    --tls-ca-file "$keys/ca.pem" --tls-cert "$keys/scheduler.pem" --tls-key "$keys/scheduler.key" "$@"
