sources:
  code: {path: .}

container: nvidia/cuda:12.5.0-devel-ubuntu22.04
runs_on: [h100]
# Eight cards, or all that a smaller machine has.
devices: {kind: cuda, count: 8, min: 2}

phases:
  - name: test
    each: [add, gemm, softmax, attention]
    per_device: 1
    run: echo "testing $JOBRUN_ITEM on card $JOBRUN_DEVICES"
