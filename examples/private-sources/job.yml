sources:
  models:
    git: https://github.com/example/models.git
    ref: main
    depth: 1

container: ubuntu:24.04

phases:
  - name: test
    run: sha256sum -c weights.sha256
