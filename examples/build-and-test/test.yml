description: Test what build.yml has stored

sources:
  app:
    archive: s3://builds/app/${{ sha }}.tar.zst

container: nvidia/cuda:12.5.0-runtime-ubuntu22.04
devices: {kind: cuda, count: 1}

phases:
  - name: test
    run: dist/run-tests
