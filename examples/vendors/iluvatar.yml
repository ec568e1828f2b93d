sources:
  code: {path: .}

container: ccr-2vdh3abv-pub.cnc.bj.baidubce.com/device/paddle-ixuca:3.3.0
devices: {kind: corex, count: 2}

phases:
  - name: build
    run: make -j"$(nproc)"
  - name: test
    needs_devices: true
    run: |
      ixsmi
      make test
