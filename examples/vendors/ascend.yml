sources:
  code: {path: .}

container: quay.io/ascend/cann:9.1.0-910b-ubuntu22.04-py3.12
devices: {kind: ascend, count: 2}

phases:
  - name: build
    run: make -j"$(nproc)"
  - name: test
    needs_devices: true
    run: |
      npu-smi info
      make test
