#!/bin/bash
# usage: sbatch slurm.sh biopsy train reports.csv --model skin.model
# Runs that pathdist command on a cluster that lives as long as the job. Submit from a shared folder, with
# pathdist on PATH and DASK_CONFIG naming a copy of dask.yaml. If time runs out, submit it again to go on.
#SBATCH --job-name=pathdist --ntasks=32 --cpus-per-task=1 --mem-per-cpu=2G --time=12:00:00
set -euo pipefail
: "${DASK_CONFIG:?}"
export NUMBA_CACHE_DIR="${TMPDIR:-/tmp}/pathdist-numba-$UID-$SLURM_JOB_ID"
umask 027
file="$PWD/scheduler-$SLURM_JOB_ID.json"
quiet=(--no-dashboard --dashboard-address 127.0.0.1:0)
trap 'jobs -p | xargs -r kill; wait; rm -f "$file"' EXIT

dask scheduler --host "tls://$SLURMD_NODENAME:0" --scheduler-file "$file" "${quiet[@]}" &
until [[ -s $file ]]; do
  kill -0 $!
  sleep 1
done
srun dask worker --scheduler-file "$file" --nthreads 1 --memory-limit "${SLURM_MEM_PER_CPU:-2048}MiB" "${quiet[@]}" &
pathdist "$@" --scheduler "$file"
