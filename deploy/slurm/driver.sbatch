#!/usr/bin/env bash
# For sites that forbid long processes on login nodes: sbatch driver.sbatch STORE --cluster cluster.yaml [OPTION...]
#SBATCH --job-name=cohort-engine-driver
#SBATCH --cpus-per-task=2
#SBATCH --mem=16G
#SBATCH --time=24:00:00

# The workers' jobs would otherwise inherit this job's sizes.
unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_MEM_PER_NODE
exec cohort-engine run "$@"
