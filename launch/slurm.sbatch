#!/usr/bin/env bash
# Runs fsl-jax on several machines, with a process for each GPU. Submit it from the clone:
#
#   sbatch [--nodes=4] launch/slurm.sbatch train --config=ier:mini_imagenet --workdir=/shared/ier
#
# The workdir and VENV must be on a file system that all nodes share.
#
#SBATCH --job-name=fsl-jax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

status=0
# In Slurm 22.05, srun does not inherit --cpus-per-task, and one core leaves none for decoding.
PYTHONUNBUFFERED=1 srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  "${VENV:-.venv-cuda}/bin/fsl-jax" "$@" --distributed || status=$?
# 143: the signal before the time limit came, and the run has saved.
if ((status == 143)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
