sources:
  code: {path: .}

container: nvcr.io/nvidia/pytorch:24.10-py3
devices: {kind: cuda, count: 4}

phases:
  - name: list
    run: echo "files=$(echo tests/*/test_*.py)" >>"$JOBRUN_OUTPUT"

  - name: test
    each: ${{ phases.list.outputs.files | split }}
    # A file in tests/2_cards gets two cards.
    item_devices: ${{ item | capture('tests/([0-9]+)_card') }}
    timeout: 30m
    silence: 10m
    run: |
      export MASTER_PORT=$JOBRUN_PORT
      python3 -m pytest "$JOBRUN_ITEM" --junitxml "reports/${JOBRUN_ITEM//\//-}.xml"

junit: [reports/*.xml]
