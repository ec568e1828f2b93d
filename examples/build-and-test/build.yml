description: Build on a machine without cards, and store the result

# Each commit is built only once.
skip:
  - exists: s3://builds/app/${{ sha }}.tar.zst

sources:
  code: {path: .}

container: nvidia/cuda:12.5.0-devel-ubuntu22.04

phases:
  - name: build
    run: make -j"$(nproc)" dist

exports:
  app:
    paths: [dist]
    to: s3://builds/app/${{ sha }}.tar.zst
