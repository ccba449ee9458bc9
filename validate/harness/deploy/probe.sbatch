#!/usr/bin/env bash
# Runs the probe with one process for each GPU. The program must be on a file system that every node sees.
#   sbatch --nodes=4 probe.sbatch build-probe/gradwire-probe [SCENARIO.json] [FLAG...]
# Tasks beyond the scenario's gpus_per_node stay idle. If it names none, and a process drives several GPUs, lower
# --ntasks-per-node to match: sbatch --ntasks-per-node=1 probe.sbatch PROBE --gpus 8
#SBATCH --job-name=gradwire-probe
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=00:30:00
set -euo pipefail
probe=${1:?usage: sbatch probe.sbatch PROBE [SCENARIO.json] [FLAG...]}

# Every task must see all of its node's GPUs, or NCCL may not use NVLink between them.
srun --gpu-bind=none --kill-on-bad-exit=1 "$probe" collectives -o "probe-$SLURM_JOB_ID.json" "${@:2}"
