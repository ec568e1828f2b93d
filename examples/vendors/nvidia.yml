sources:
  code: {path: .}

container: nvidia/cuda:12.5.0-devel-ubuntu22.04
devices: {kind: cuda, count: 2}

phases:
  - name: build
    run: make -j"$(nproc)"
  - name: test
    needs_devices: true
    run: |
      nvidia-smi
      make test
