sources:
  code: {path: .}

container: nvidia/cuda:12.5.0-devel-ubuntu22.04
# All that Slurm has given to this job.
devices: {kind: cuda, count: all}

phases:
  - name: test
    each: [add, gemm, softmax, attention]
    per_device: 1
    run: echo "testing $JOBRUN_ITEM on card $JOBRUN_DEVICES"
