description: "A job that uses most keys"
repo: o/r
timeout: 1h30m
concurrency: g-${{ pr.number }}
params:
  n: {type: int, default: 2, env: N}
  mode: {choices: [a, b], default: a}
skip: [{approved_by: [a]}, {only_changed: ['docs/**']}, {if: params.n > 3, reason: large}]
sources:
  s: {archive: [a.tar, 'https://h/${{ sha }}'], strip: 1, into: d, wait: 5m}
  g: {git: 'https://h/r', ref: main, depth: 1, if: params.mode == 'a'}
container:
  image: i:${{ params.mode }}
  options: --shm-size 1g -v /a:/b:ro -e 'A=b c'
devices: {kind: cuda, count: "${{ params.n }}"}
caches: {c: /cache}
env: &env {A: "${{ ['x', 'y'] | join(',') }}"}
affected:
  units: [{match: '^(\w+)/', unit: $1}]
  suites: [{match: ., suite: all}]
phases:
  - name: build
    env: *env
    run: |
      make
  - each: ${{ affected }}
    per_device: 1
    retry: {attempts: 2, delay: 1s}
    if: phases.build.status == 'passed'
    run: >-
      make test
artifacts: [out/*.whl]
