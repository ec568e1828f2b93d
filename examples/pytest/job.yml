sources:
  code: {path: .}

container: nvcr.io/nvidia/pytorch:24.10-py3
devices: {kind: cuda, count: 4}

phases:
  - name: list
    run: |
      files=$(find tests -name 'test_*.py' -o -name '*_test.py' | sort)
      printf 'files<<END_OF_FILES\n%s\nEND_OF_FILES\n' "$files" >>"$JOBRUN_OUTPUT"
      # At least one file must have a test.
      while read -r file; do
        if python3 -m pytest "${file:-tests}" --collect-only -qq; then exit 0; fi
      done <<<"$files"
      exit 1

  - name: test
    each: ${{ phases.list.outputs.files | lines }}
    # A file in tests/2_cards gets two cards.
    item_devices: ${{ item | capture('tests/([0-9]+)_card') or 1 }}
    timeout: 30m
    silence: 10m
    run: |
      export MASTER_PORT=$JOBRUN_PORT
      report=reports/${JOBRUN_ITEM//\//-}.xml
      python3 -m pytest "$JOBRUN_ITEM" --junitxml "$report" && exit 0 || code=$?
      # pytest exits with 5 if the file has no test to run.
      [ "$code" = 5 ] && grep -q 'errors="0" failures="0"' "$report" || exit "$code"

junit: [reports/*.xml]
