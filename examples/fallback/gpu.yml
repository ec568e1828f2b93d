description: The GPU tests of a pull request
repo: example/app
timeout: 2h

sources:
  app:
    git: https://github.com/example/app.git
    merge_pr: ${{ pr.number }}

container: nvidia/cuda:12.5.0-devel-ubuntu22.04
devices: {kind: cuda, count: 1}

phases:
  - name: build
    run: make -j"$(nproc)"
  - name: test
    needs_devices: true
    run: make test
