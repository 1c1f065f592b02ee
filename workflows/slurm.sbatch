#!/usr/bin/env bash
#SBATCH --job-name=tilerestore-run
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --time=12:00:00
#SBATCH --requeue

# This job holds Dask's scheduler, and submits the workers as further jobs.
# If it is killed or runs out of time, submit it again: finished scans are skipped, and the rest resume.
exec tilerestore run slurm.toml "$@"
