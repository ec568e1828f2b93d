#!/bin/sh
#SBATCH --array=1-2
#SBATCH --gres=gpu:2
#SBATCH --time=60
#SBATCH --output=shard-%a.log
exec jobrun job.yml --shard "$SLURM_ARRAY_TASK_ID/2" "$@"
