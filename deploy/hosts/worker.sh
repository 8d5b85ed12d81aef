#!/usr/bin/env bash
# Starts this host's workers under TLS: one for each core (cpu), or one for each GPU (cuda), as memory allows.
# Further options go to `dask worker` or `dask cuda worker`.
set -euo pipefail
usage="Usage: worker.sh cpu|cuda CERTIFICATES_FOLDER tls://HOST:PORT [OPTION...]"
kind=${1:?$usage} keys=${2:?$usage} scheduler=${3:?$usage}
shift 3

export OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
export MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432
# Results go to the store, so there is nothing to spill, and a paused worker would never resume.
export DASK_DISTRIBUTED__WORKER__MEMORY__TARGET=False DASK_DISTRIBUTED__WORKER__MEMORY__SPILL=False
export DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED=False

case $kind in
    cpu) program=(dask worker) gpus=0 ;;
    cuda) program=(dask cuda worker) gpus=$(python -c "from dask_cuda.utils import get_n_gpus; print(get_n_gpus())") ;;
    *) echo "$usage" >&2 && exit 2 ;;
esac
sizes=$(python -c "from cohort_engine.engine.cluster.launch import host_options; print(*host_options($gpus))")

# Dask's HTTP routes ask for no certificate, so they stay on loopback.
exec "${program[@]}" "$scheduler" $sizes --protocol tls --no-dashboard --dashboard-address 127.0.0.1:0 \
    --tls-ca-file "$keys/ca.pem" --tls-cert "$keys/worker.pem" --tls-key "$keys/worker.key" "$@"
