repo: example/app
# A new push cancels the pull request's older run. No run of main is cancelled.
concurrency: app-${{ pr.number if pr else run.id }}

sources:
  app:
    git: https://github.com/example/app.git
    # Without a pull request this is empty, and nothing is merged.
    merge_pr: ${{ pr.number if pr else '' }}

container: nvcr.io/nvidia/pytorch:24.10-py3
devices: {kind: cuda, count: 1}

phases:
  - name: test
    run: python3 -m pytest tests --junitxml report.xml

  - name: slow
    if: not pr
    run: python3 -m pytest slow_tests

junit: [report.xml]
