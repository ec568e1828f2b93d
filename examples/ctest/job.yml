sources:
  code: {path: .}

container: example.com/cuda-with-cmake
devices: {kind: cuda, count: 4}

phases:
  - name: build
    run: |
      cmake -S . -B build
      cmake --build build -j "$(nproc)"

  - name: list
    run: |
      names=$(ctest --test-dir build -N | sed -n '/ (Disabled)$/d; s/^ *Test *#[0-9]*: //p')
      printf 'tests<<END_OF_TESTS\n%s\nEND_OF_TESTS\n' "$names" >>"$JOBRUN_OUTPUT"

  - name: test
    each: ${{ phases.list.outputs.tests | lines }}
    # A test with 2_cards in its name gets two cards.
    item_devices: ${{ item | capture('([0-9]+)_cards') or 1 }}
    timeout: 30m
    run: |
      # ctest chooses tests by a regular expression.
      pattern=$(sed 's/[^[:alnum:]_]/\\&/g' <<<"$JOBRUN_ITEM")
      report=$PWD/build/report-$(md5sum <<<"$JOBRUN_ITEM" | head -c 32).xml
      ctest --test-dir build -R "^$pattern\$" --no-tests=error --verbose --output-junit "$report"

junit: [build/report-*.xml]
